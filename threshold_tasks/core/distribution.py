"""Compare distributions: of the scores in two sets, and of the scores of right and of wrong rows."""

import math
from dataclasses import dataclass

import numpy as np

from threshold_tasks.core.arrays import Floats
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.core.rows import LOWEST, Source
from threshold_tasks.core.tally import join_edges, rank_edges, tally
from threshold_tasks.core.variance import design_effect


@dataclass(frozen=True, eq=False)
class Shift:
    """The share of each set's rows at or above each of the descending edges."""

    edges: Floats
    old: Floats
    new: Floats

    @property
    def distance(self) -> float:
        """The Kolmogorov-Smirnov distance: the most that any fixed threshold's act rate moves."""
        return float(np.abs(self.old - self.new).max())

    @property
    def medians(self) -> tuple[float, float]:
        """The old and the new median score. It is NaN for a set in which no row has a score."""
        old, new = (
            float(self.edges[np.argmax(share >= share[-1] / 2 - 1e-12)]) if share[-1] else math.nan
            for share in (self.old, self.new)
        )
        return old, new

    def histogram(self, bins: int) -> tuple[Floats, Floats, Floats]:
        """Ascending, equally spaced edges, and the share of each set between them."""
        edges = np.linspace(self.edges[-1], self.edges[0], bins + 1)
        reached = np.searchsorted(-self.edges, -edges[:-1], side="right") - 1
        old, new = (-np.diff(share[reached], append=0.0) for share in (self.old, self.new))
        return edges, old, new


def shift(old: Source, new: Source, edges: Floats | None = None) -> Shift:
    edges = join_edges(rank_edges(old), rank_edges(new)) if edges is None else edges
    shares = []
    for source in (old, new):
        kinds = source.head().total(lambda rows: [rows.kinds])[0]
        weight = tally(source, edges).sums[:, :kinds].sum(axis=1)
        shares.append(np.cumsum(weight[:-1]) / weight.sum())
    return Shift(edges, *shares)


def chance_distance(old_rows: float, new_rows: float, alpha: float) -> float:
    """The distance that two samples of one distribution exceed with probability at most alpha."""
    return math.sqrt(-math.log(alpha / 2) / 2 * (1 / old_rows + 1 / new_rows))


def share_fell(old_hits: int, old_rows: int, new_hits: int, new_rows: int, alpha: float, effect: float) -> bool:
    """Whether a share of rows is lower beyond chance, by Fisher's exact test. `effect` is the design effect."""
    from scipy.stats import fisher_exact  # Slow to import, and most runs do without.

    table = np.array([[old_hits, old_rows - old_hits], [new_hits, new_rows - new_hits]])
    return bool(fisher_exact(np.rint(table / effect).astype(int), alternative="greater").pvalue < alpha)


@dataclass(frozen=True)
class Ranking:
    """How well scores separate right rows from wrong ones. Weights and unanswered rows are left out."""

    rows: int
    right: int
    errors: int
    """The fewest rows that any threshold puts on the wrong side."""
    auc: float
    """The chance that a right row outscores a wrong one."""
    design_effect: float

    @property
    def minority(self) -> int:
        return min(self.right, self.rows - self.right)

    @property
    def standard_error(self) -> float:
        """Of the AUC of random scores."""
        pairs = self.right * (self.rows - self.right)
        return math.sqrt((self.rows + 1) / (12 * pairs) * self.design_effect) if pairs else math.inf

    @property
    def is_reversed(self) -> bool:
        """Whether wrong rows outscore right ones, beyond chance."""
        return self.auc < 0.5 - 3.5 * self.standard_error


def ranking(source: Source, objective: CompiledObjective) -> Ranking:
    source, is_right = source.unweighted(), objective.right[: objective.kinds, 0]

    effect = design_effect(source, objective)

    def measure(edges: Floats) -> Ranking:
        sums = tally(source, edges).sums[:-1]
        right, wrong = sums @ is_right, sums @ (1 - is_right)
        pairs = right.sum() * wrong.sum()
        auc = wrong @ (np.cumsum(right) - right / 2) / pairs if pairs else 0.5
        errors = right.sum() + np.cumsum(wrong - right).min(initial=0)
        return Ranking(int(sums.sum()), int(right.sum()), int(errors), float(auc), effect)

    if (coarse := measure(edges := rank_edges(source, 128))).auc < 0.9:
        return coarse
    # If the labels separate, they do so at the lowest score of a right row, which may lie between two edges.
    lowest = source.total(
        lambda rows: [rows.score[(is_right == 1)[rows.kind] & rows.reaches(LOWEST)].min(initial=np.inf)]
    )
    return measure(join_edges(edges, np.array([min(lowest)], float)))

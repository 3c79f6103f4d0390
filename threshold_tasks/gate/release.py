"""What the gate is given: today's release, and what is known of earlier ones."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from threshold_tasks.config import Config
from threshold_tasks.core.categories import categories
from threshold_tasks.core.distribution import Ranking, ranking
from threshold_tasks.core.rows import Rows
from threshold_tasks.data.compile import CompiledSet, compile_set
from threshold_tasks.data.evaluation import EvaluationSet
from threshold_tasks.data.privacy import with_hashed_ids
from threshold_tasks.results import Result
from threshold_tasks.tuning import cold_start, compile_and_tune, objective_of


@dataclass(frozen=True)
class Rankings:
    """How well the scores separate right rows from wrong ones. Without labels, there are none."""

    whole: Ranking | None = None
    parts: Mapping[str, Ranking] = field(default_factory=dict)
    """Of each later stage of a cascade, or each class of a multi-label model, by what to call it."""

    @classmethod
    def of(cls, compiled: CompiledSet) -> Self:
        if not compiled.data.labelled:
            return cls()
        rows, objective, parts = compiled.labelled, compiled.objective, {}
        if isinstance(rows, Rows) and rows.stages is not None:
            parts = {
                f"stage {objective.actions[stage]!r}": ranking(replace(rows, score=score), objective.judged_by(stage))
                for stage, score in enumerate(rows.stages)
                if stage and score.max() > -math.inf
            }
        elif compiled.data.multi_label:
            classes = zip(compiled.classes, categories(rows, "predicted", range(len(compiled.classes))), strict=True)
            parts = {f"class {name!r}": ranking(one, objective) for name, one in classes if one.extent.high > -math.inf}
        return cls(ranking(rows, objective), parts)


@dataclass(frozen=True, eq=False)
class Release:
    """An evaluation set and what was tuned on it. A cold start has no set."""

    config: Config
    evaluation: EvaluationSet | None
    result: Result
    run_id: str | None = None
    model_version: str | None = None
    content_version: str | None = None
    known_rankings: Rankings | None = None

    @classmethod
    def tuned(cls, config: Config, evaluation: EvaluationSet | None, credibility: float | None = None) -> Self:
        """Tune today's set, and measure its rankings while its rows are compiled."""
        if evaluation is None:
            return cls(config, None, cold_start(config))
        compiled, result = compile_and_tune(evaluation, config, credibility)
        return cls(config, evaluation, result, known_rankings=Rankings.of(compiled))

    @property
    def boost(self) -> float:
        return self.result.boost.amount if self.result.boost else 0.0

    @property
    def model(self) -> str:
        """What to call a baseline's model in a message."""
        return f"version {self.model_version}" if self.model_version else "the baseline's model"

    def with_hashed_ids(self) -> Release:
        """The release as it would be had its config set data.hash_ids."""
        if self.config.data.hash_ids or self.evaluation is None:
            return self
        config, unlabeled = self.config.with_data(hash_ids=True), self.evaluation.unlabeled
        unlabeled = None if unlabeled is None else with_hashed_ids(unlabeled)
        evaluation = replace(self.evaluation.mapped(with_hashed_ids), data=config.data, unlabeled=unlabeled)
        return replace(self, config=config, evaluation=evaluation)

    @cached_property
    def rankings(self) -> Rankings:
        if self.known_rankings or self.evaluation is None:
            return self.known_rankings or Rankings()
        return Rankings.of(compile_set(self.evaluation, objective_of(self.config)))


@dataclass(frozen=True, eq=False)
class Lineage:
    """The earlier releases that bear on a verdict. With no baseline, this is a first run."""

    baseline: Release | None = None
    anchor: Release | None = None
    """The ancestor that creep is measured from, when that is not the baseline itself."""
    blocked: Release | None = None
    """The last release that was blocked as worse than the baseline, on the data that the baseline has now."""
    rescored: Lineage | None = None
    """The baseline and the anchor as their models score today's rows."""
    not_rescored: tuple[str, ...] = ()
    """Why a model that should have scored today's rows could not."""
    retrained: bool = False
    """The registry says that today's model is not the baseline's, so its scores should differ."""
    recorded_for: str | None = None
    """Another model version for which this very evaluation set was recorded first."""
    rollback_run_id: str | None = None
    """The approval that rolled today's version back, if this run would promote it again."""
    unreadable: str | None = None
    """Why there is no baseline, when the store names one that cannot be read."""

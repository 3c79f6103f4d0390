"""How often elicited rewards select the pick, and how often measured intervals cover. All data is simulated."""

import numpy as np
import pandas as pd
from scipy import stats

import threshold_tasks as tt
from threshold_tasks.elicitation import elicit
from threshold_tasks.elicitation.log import group_means

CONFIG = {"data": {"label": "label"}}


def scored(rows: int, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    score = random.beta(2, 1, rows)
    return pd.DataFrame({"score": score, "label": random.random(rows) < score})


def round_trips(sets: int = 20, rows: int = 3000) -> None:
    """Count the picks that their rewards select: for the rows that `elicit` offers, and for an even grid."""
    ours, grid = [], []
    for seed in range(sets):
        frame = scored(rows, seed)
        for row in elicit(CONFIG, data=frame).table:
            ours.append(tt.tune(frame.score, frame.label, {"rewards": row.rewards}).threshold == row.threshold)
        acted = frame.score.to_numpy() >= np.arange(0, 1, 0.04)[:, None]
        right, wrong = ((acted & label).sum(axis=1) for label in (frame.label.to_numpy(), ~frame.label.to_numpy()))
        with np.errstate(all="ignore"):
            even = -np.diff(right) / np.diff(wrong)
            middles = enumerate((even[:-1] + even[1:]) / 2, 1)
            earned = [(pick, right + reward * wrong) for pick, reward in middles if np.isfinite(reward)]
        grid += [value[pick] >= value.max() - 1e-9 for pick, value in earned]
    print(f"Rewards select the pick, over {sets} sets of {rows:,} rows")
    print(f"  rows that elicit offers     {sum(ours)} of {len(ours)}")
    print(f"  every row of a 0.04 grid    {sum(grid)} of {len(grid)}")


def coverage(logs: int = 2000) -> None:
    print(f"\nCoverage of 95% intervals over {logs:,} logs; a sale is Gamma(2) with mean 22")
    print("  rows per outcome  sales    ours  Student's")
    random, rates = np.random.default_rng(0), np.array([0.07, 0.01])
    for rows in (100, 1000, 10_000):
        group, ours, student = np.repeat([0, 1], rows), [], []
        for _ in range(logs):
            profit = (random.random(2 * rows) < rates[group]) * random.gamma(2, 11, 2 * rows)
            if not profit.any():  # The command refuses a log with no sale at all.
                continue
            low, high = group_means(profit, group, 2).intervals.T
            ours.append((low <= 22 * rates) & (22 * rates <= high))
            parts = profit.reshape(2, rows)
            width = stats.t.ppf(0.975, rows - 1) * parts.std(axis=1, ddof=1) / np.sqrt(rows)
            student.append(np.abs(parts.mean(axis=1) - 22 * rates) <= width)
        for rate, one, other in zip(rates, np.mean(ours, axis=0), np.mean(student, axis=0), strict=True):
            print(f"  {rows:>16,}  {rate:>5.0%}  {one:>6.1%}  {other:>9.1%}")


def main() -> None:
    round_trips()
    coverage()


if __name__ == "__main__":
    main()

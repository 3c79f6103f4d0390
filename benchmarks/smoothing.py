"""The reward that the smoothed estimator loses on fresh data, as a share of what the exact optimum loses.

None of these populations, nor this seed, was used to set the estimator's constants.
"""

import time

import numpy as np
from scipy import stats

import threshold_tasks as tt
from tests.simulations.populations import SAMPLES, SHARP, SMOOTH, loss_ratio, spread_ratio


def main():
    print(f"Smoothed loss over exact loss, {SAMPLES} samples each\n{'':24}{'300 rows':>10}{'3,000 rows':>12}")
    ratios = {}
    for name, population in (SMOOTH | SHARP).items():
        small, large = ratios[name] = [loss_ratio(population, rows) for rows in (300, 3000)]
        print(f"{name:24}{small:10.2f}{large:12.2f}", flush=True)
    print(f"Geometric mean over the smooth populations: {stats.gmean([ratios[name] for name in SMOOTH], None):.2f}")
    print(f"Worst of all: {np.max(list(ratios.values())):.2f}")
    for name in ("rewards", "f1", "mcc", "5*tp / (5*tp + 4*fn + fp)"):
        spreads = [
            spread_ratio(
                one, {"rewards": {"right": 1, "wrong": -one.cost}} if name == "rewards" else {"maximize": name}, 3000
            )
            for one in SMOOTH.values()
        ]
        print(f"Spread of the act rate, {name}: geometric mean {stats.gmean(spreads):.2f}, worst {max(spreads):.2f}")
    for rows in (5_000, 100_000, 1_000_000):
        sample = SMOOTH["gamma"].sample(np.random.default_rng(0), rows)
        start = time.perf_counter()
        tt.tune(*sample, {"rewards": {"right": 1, "wrong": -1}, "estimator": "smoothed"})
        print(f"{rows:>9,} rows: {(time.perf_counter() - start) * 1000:.0f} ms")


if __name__ == "__main__":
    main()

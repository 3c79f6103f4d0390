"""How often guaranteed constraints hold on fresh data, and how often the policy acts, beside two alternatives."""

import re
import warnings
from functools import partial

import numpy as np

import threshold_tasks as tt
from tests.simulations.guarantees import (
    CONFIDENCE,
    FLOOR,
    OTHERS,
    POPULATIONS,
    PRECISION,
    SAMPLES,
    bonferroni,
    ours,
    simulate,
    unguaranteed,
)

MAPIE_SAMPLES = 100


def mapie(scores, labels):
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(lambda x: np.column_stack([1 - x, x]), "precision", FLOOR, CONFIDENCE)
    with warnings.catch_warnings(action="ignore"):
        threshold = controller.calibrate(scores, labels.astype(int)).best_predict_param
    return np.inf if threshold is None else threshold


def advice_followed(population, rows, samples=SAMPLES):
    """The median number of rows that sets too small ask for, and how often a fresh set of the size asked suffices."""
    random, asked = np.random.default_rng(0), []
    for _ in range(samples):
        message = tt.tune(*population.sample(random, rows), {**PRECISION, "confidence": CONFIDENCE}).message
        asked += [int(number.replace(",", "")) for number in re.findall(r"About ([\d,]+) rows", message or "")]
    return np.median(asked), np.mean([np.isfinite(ours(*population.sample(random, size))) for size in asked])


def main():
    methods = {"ours": ours, "Bonferroni": bonferroni, "MAPIE": mapie, "no confidence": unguaranteed}
    print(f"Precision at least {FLOOR}: held / act rate\n{'':27}" + "".join(f"{name:>17}" for name in methods))
    for name, population in POPULATIONS.items():
        for rows in (500, 5000):
            found = [
                simulate(method, population, rows, samples=MAPIE_SAMPLES if method is mapie else SAMPLES)
                for method in methods.values()
            ]
            print(f"{name:21}{rows:6,}" + "".join(f"{held:10.1%} /{acts:5.1%}" for held, acts in found), flush=True)
    population = POPULATIONS["overlapping betas"]
    for objective in OTHERS:
        for rows in (500, 5000):
            held, acts = simulate(partial(ours, objective=objective), population, rows, objective)
            print(f"{objective}, {rows:,} rows: held {held:.1%}, act rate {acts:.1%}", flush=True)
    asked, enough = advice_followed(population, 200)
    print(f"Sets of 200 rows ask for a median of {asked:,.0f}; a fresh set of the size asked suffices {enough:.0%}")


if __name__ == "__main__":
    main()

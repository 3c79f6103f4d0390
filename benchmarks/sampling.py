"""Whether intervals, guarantees and the gate keep their rates on sets with weights, groups and missing labels."""

import argparse

import numpy as np

from benchmarks.guarantees import mapie
from benchmarks.measure import table
from tests.simulations.sampling import (
    DESIGNS,
    GUARANTEED,
    OBJECTIVES,
    Design,
    coverage,
    false_blocks,
    guarantee,
    unnamed,
)

GATED = ("rewards", "smoothed F1", "precision 90%")


def beside_mapie(trials, seed):
    def peer(frame):
        return mapie(frame["score"].to_numpy(), frame["label"].to_numpy())

    for users in (50, 120):
        for correlation in (0, 0.1, 0.2, 0.4):
            design = Design({"group": "user"}, users=users, correlation=correlation, rows=25 * users)
            ways = [(design, None), (unnamed(design), None), (design, peer)]
            found = (guarantee(one, "precision 90%", trials, seed, method) for one, method in ways)
            yield [f"{users}, {correlation}", *(f"{held:.1%}, {acts:.0%}" for held, acts in found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="the bands and the gate take half as many")
    parser.add_argument("--seed", type=int, default=1_000)
    options = parser.parse_args()
    trials, seed = options.trials, options.seed

    def rates(header, objectives, rate, designs=DESIGNS):
        rows = ([name, *(f"{rate(design, one):.1%}" for one in objectives)] for name, design in designs.items())
        table([header, *objectives], rows)

    def covered(design, objective):
        return coverage(design, objective, trials // (2 if objective in GATED[:2] else 1), seed)

    def blocked(design, objective):
        return np.mean(list(map(bool, false_blocks(design, objective, trials // 2, seed))))

    table(["Users, correlation: held, act rate", "With `data.group`", "Without", "MAPIE"], beside_mapie(trials, seed))
    rates("A 95% guarantee held", GUARANTEED, lambda design, one: guarantee(design, one, trials, seed)[0])
    rates("A 95% interval covered", OBJECTIVES, covered)
    designs = DESIGNS | {"120 users, 0.4, not named": unnamed(DESIGNS["120 users, correlation 0.4"])}
    rates("Harmless retrains blocked", GATED, blocked, designs)


if __name__ == "__main__":
    main()

"""How often the gate blocks harmless releases and worse models, and how many weeks of a year need a person."""

import argparse
from collections import Counter

import numpy as np

from benchmarks.measure import table
from tests.simulations.releases import (
    BY_ANSWER,
    DATA,
    HARMLESS,
    OBJECTIVES,
    SCORED_HARMLESS,
    SCORED_WORSE,
    WORSE,
    failures,
    honest_year,
    scored_failures,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objectives", nargs="*", default=list(OBJECTIVES))
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--years", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1_000_000)
    options = parser.parse_args()

    def rates(objective):
        seeds = range(options.seed, options.seed + options.trials)
        blocked = ([bool(failures(objective, scenario, seed)) for seed in seeds] for scenario in HARMLESS + WORSE)
        return [objective, *(f"{np.mean(trials):.1%}" for trials in blocked)]

    def scored_rate(scenario):
        seeds = range(options.seed, options.seed + options.trials)
        return [scenario, f"{np.mean([bool(scored_failures('rewards', scenario, seed)) for seed in seeds]):.1%}"]

    def weeks(name, data):
        years = [honest_year(data, options.seed + year) for year in range(options.years)]
        causes = Counter(check for year in years for week in year for check in week)
        listed = ", ".join(f"{check} {count / len(years):.2f}" for check, count in causes.most_common())
        return [name, f"{np.mean([len(year) for year in years]):.2f}", str(max(map(len, years))), listed]

    if options.trials:
        table([f"Blocked, of {options.trials:,}", *HARMLESS, *WORSE], map(rates, options.objectives))
        table([f"With `model`, of {options.trials:,}", "Blocked"], map(scored_rate, SCORED_HARMLESS + SCORED_WORSE))
    if options.years:
        modes = {"label": DATA, "expected and predicted": BY_ANSWER}
        table(
            [f"{options.years} years", "Weeks blocked", "Worst year", "By check"],
            map(weeks, modes, modes.values(), strict=True),
        )


if __name__ == "__main__":
    main()

"""Drive a real MLflow store through many random histories, and check the gate's promises after every step."""

import argparse
import gc
import os

from benchmarks.measure import table
from threshold_tasks.cli.app import ENVIRONMENT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1_000)
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    from tests.simulations.store_history import explore

    gc.set_threshold(100_000)  # As in the command, the collector would otherwise take much of the time.
    for counts in explore(options.steps, options.seed):
        print(f"{counts['steps']:,} of {options.steps:,} steps: {dict(counts)}", flush=True)
    table(["No promise was broken in", "Count"], ([what, f"{count:,}"] for what, count in sorted(counts.items())))


if __name__ == "__main__":
    main()

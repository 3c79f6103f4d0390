"""How often the monitor's range holds the truth, and how often it alarms, beside NannyML's CBPE.

NannyML pins its own packages, so install it in another environment, and pass that one's Python.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import table
from tests.simulations.drift import DRIFTS, TRAFFIC, rates, trials

CBPE = """
import sys, warnings
warnings.simplefilter("ignore")
import nannyml, pandas
for trial in range(int(sys.argv[2])):
    accepted, live = (pandas.read_parquet(f"{sys.argv[1]}/{name}{trial}") for name in ("accepted", "live"))
    columns = {"y_pred_proba": "score", "y_pred": "acted", "y_true": "label", "problem_type": "classification_binary"}
    estimator = nannyml.CBPE(metrics=["precision"], chunk_size=len(live), **columns).fit(accepted)
    found = estimator.estimate(live).filter(period="analysis").to_df()["precision"].iloc[0]
    print(found["lower_confidence_boundary"], found["upper_confidence_boundary"])
"""


def cbpe(python, traffic, drift, count, seed):
    """How often CBPE's band, which is three standard errors wide on each side, holds the true precision."""
    truth = []
    with TemporaryDirectory() as folder:
        for trial, (accepted, live, found, precision, _) in enumerate(trials(traffic, drift, count, seed=seed)):
            for name, rows in (("accepted", accepted), ("live", live.drop(columns="label"))):
                rows = rows.assign(acted=rows["score"] >= found.thresholds["act"])
                rows.astype(dict.fromkeys(rows.columns.drop("score"), int)).to_parquet(Path(folder, f"{name}{trial}"))
            truth.append(precision)
        environment = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"}
        printed = subprocess.check_output([python, "-c", CBPE, folder, str(count)], env=environment, text=True)
    low, high = np.array(printed.split(), float).reshape(-1, 2).T
    return np.mean((low <= truth) & (truth <= high))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="fraud takes a fifth as many, and CBPE 50")
    parser.add_argument("--seed", type=int, default=1_000)
    parser.add_argument("--nannyml", metavar="PYTHON")
    options = parser.parse_args()
    if not options.nannyml:
        print("Without --nannyml, CBPE is left out.", file=sys.stderr)

    def row(name, drift, labelled):
        traffic, count = TRAFFIC[name], options.trials // (5 if name == "fraud" else 1)
        ours = (f"{rate:.1%}" for rate in rates(traffic, drift, count, labelled, options.seed))
        peer = (
            f"{cbpe(options.nannyml, traffic, drift, 50, options.seed):.0%}" if options.nannyml and not labelled else ""
        )
        return [f"{name}, {drift}" + f", {labelled:.0%} labelled" * bool(labelled), *ours, peer]

    cases = [*((drift, 0) for drift in DRIFTS), ("none", 0.3), ("other answers", 0.3)]
    rows = (row(name, *case) for name in TRAFFIC for case in cases)
    table(["Traffic, drift", "Precision held", "Value held", "Alarms", "CBPE held"], rows)


if __name__ == "__main__":
    main()

"""Whole commands: start-up, a run beside the same job as a plain script, and a run on ten million rows."""

import compileall
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import threshold_tasks
from benchmarks.measure import THRESHOLDS, cost, duration, table, write_config
from tests.simulations.sets import evaluation_set

# The job as one would write it from the docs of Prefect, MLflow, Great Expectations and scikit-learn.
PLAIN_SCRIPT = Path(__file__).resolve().parents[2] / "shared" / "baseline" / "plain_script.py"


def write_sets(folder, rows, seed, suffix=".csv"):
    """Two trainings' scores, with text ids."""
    for offset, name in enumerate(("old", "new")):
        frame = evaluation_set(rows, seed + offset)[["id", "confidence", "correct", "topic"]]
        frame["id"] = "request-" + frame["id"].astype(str)
        (frame.to_csv if suffix == ".csv" else frame.to_parquet)(folder / f"{name}{suffix}", index=False)
    return write_config(folder, {"path": f"new{suffix}", "segment": "topic"})


def starting(seed):
    with TemporaryDirectory() as temporary:
        config = write_sets(Path(temporary), 5500, seed)
        commands = [[sys.executable, "-c", "import pandas"], [THRESHOLDS, "--help"], [THRESHOLDS, "tune", config]]
        pandas, *ours = (cost(command, temporary, 9).seconds for command in commands)
    for name, seconds in zip(("`thresholds --help`", "`thresholds tune`, 5,500 rows"), ours, strict=True):
        yield [name, duration(pandas), duration(seconds), f"{seconds / pandas:.2f}"]


def running(rows, seed):
    with TemporaryDirectory() as ours, TemporaryDirectory() as theirs:
        config = write_sets(Path(ours), rows, seed)
        cost([sys.executable, PLAIN_SCRIPT, Path(ours, "old.csv")], theirs)
        plain = cost([sys.executable, PLAIN_SCRIPT, Path(ours, "new.csv")], theirs, 3)
        cost([THRESHOLDS, "run", config, "--data", "old.csv", "--prefect"], ours)
        for options in ([], ["--prefect"]):
            run = cost([THRESHOLDS, "run", config, *options], ours, 3)
            yield [
                f"`{' '.join(['run', *options])}`, {rows:,} rows",
                *(f"{duration(one.seconds)}, {one.megabytes:,.0f} MB" for one in (plain, run)),
                f"{plain.seconds / run.seconds:.1f}",
            ]


def large(seed):
    for rows in (10**6, 10**7):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            config = write_sets(folder, rows, seed, ".parquet")
            cost([THRESHOLDS, "run", config, "--data", "old.parquet"], folder)
            # The second of these has an anchor as well as a baseline, and so holds three sets.
            runs = [cost([THRESHOLDS, "run", config, "--out", "out"], folder) for _ in range(2)]
            report = (folder / "out" / "report.html").stat().st_size
        yield [
            f"{rows:,}",
            duration(runs[1].seconds),
            f"{max(r.megabytes for r in runs):,.0f} MB",
            f"{report / 1000:.0f} kB",
        ]


def main(seed=0):
    # An installed package is byte-compiled, as the peers are. An editable one may not be.
    compileall.compile_dir(Path(threshold_tasks.__file__).parent, quiet=1)
    table(["Start-up", "`import pandas`", "Ours", "Times as long"], starting(seed))
    if PLAIN_SCRIPT.exists():
        rows = (row for size in (5500, 10**6) for row in running(size, seed))
        table(["A later run", "The plain script", "Ours", "Times faster"], rows)
    else:
        print(f"\nSkipped the comparison with the plain script: {PLAIN_SCRIPT} is absent.")
    table(["`run` with a baseline and an anchor: rows", "Time", "Memory", "Report"], large(seed))


if __name__ == "__main__":
    main()

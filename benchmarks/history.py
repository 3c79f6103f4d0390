"""What a long history costs: `thresholds history`, a run, and its record step, on sqlite."""

import os
import sqlite3
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

from benchmarks.measure import THRESHOLDS, cost, duration, table
from threshold_tasks.cli.app import ENVIRONMENT

CONFIG = str(Path(__file__).resolve().parent.parent / "configs" / "rewards.yaml")
LENGTHS = (10, 200, 2000)
REPEATS = 3


def fill(run_id: str, count: int) -> None:
    """Copy one real run's rows until there are `count` runs, each older than the last."""
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        [(present,)] = database.execute("SELECT count(*) FROM runs")
        for name in ("runs", "tags", "params", "metrics", "latest_metrics"):
            changed = {"run_uuid": "printf('%032x', :n)", "start_time": "start_time - :n", "end_time": "end_time - :n"}
            columns = [changed.get(row[1], f'"{row[1]}"') for row in database.execute(f"PRAGMA table_info({name})")]
            database.executemany(
                f"INSERT INTO {name} SELECT {', '.join(columns)} FROM {name} WHERE run_uuid = :run",
                ({"n": n, "run": run_id} for n in range(present, count)),
            )


def recording() -> float:
    from threshold_tasks.jobs import request, update

    candidate = update.validate(request.prepare(CONFIG))
    judged = update.compare(candidate, update.tune(candidate))
    started = time.process_time()
    update.record(judged)
    return time.process_time() - started


def main() -> None:
    os.environ.update(ENVIRONMENT)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    from threshold_tasks.jobs.update import run

    def row(length: int) -> list[str]:
        fill(str(first.run_id), length)
        commands = [cost([THRESHOLDS, name, CONFIG], folder, REPEATS).seconds for name in ("history", "run")]
        return [f"{length:,}", *map(duration, [*commands, min(recording() for _ in range(REPEATS))])]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        first = run(CONFIG)
        table(["earlier runs", "thresholds history", "thresholds run", "record step, CPU"], map(row, LENGTHS))


if __name__ == "__main__":
    main()

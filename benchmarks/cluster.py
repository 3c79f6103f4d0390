"""`--dask local` on 100 million rows: the time of each command, and the most memory that any process held."""

import argparse
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from rich.progress import track

from benchmarks.measure import THRESHOLDS, duration, table, write_config
from tests.simulations.sets import evaluation_set

PART_ROWS = 2_000_000


def write(folder, rows, seed):
    folder.mkdir()
    for part in track(range(rows // PART_ROWS), f"Writing {folder.name}", transient=True):
        frame = evaluation_set(PART_ROWS, [seed, part])[["id", "confidence", "correct", "topic"]]
        frame.assign(id=np.arange(PART_ROWS) + part * PART_ROWS).to_parquet(folder / f"{part:04}.parquet")


def watched(folder, *arguments):
    """The seconds that a command takes, and the peak memory of the command itself and of its largest worker."""
    start, peaks = time.perf_counter(), {}
    command = psutil.Popen([THRESHOLDS, *arguments, "--dask", "local"], cwd=folder, stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for process in (command, *command.children(recursive=True)):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
        time.sleep(0.2)
    if command.returncode:
        raise RuntimeError(f"{arguments} exited {command.returncode}")
    return [duration(time.perf_counter() - start), f"{peaks.pop(command.pid):.2f} GB", f"{max(peaks.values()):.2f} GB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_config(folder, {"path": "old", "segment": "topic"}, name="c")
        for seed, name in enumerate(("old", "new")):
            write(folder / name, rows, seed)
        commands = {
            "`tune`": ["tune", "c.yaml"],
            "A first `run`": ["run", "c.yaml"],
            "A later `run`": ["run", "c.yaml", "--data", "new"],
        }
        measured = ([name, *watched(folder, *arguments)] for name, arguments in commands.items())
        table([f"{rows:,} rows", "Time", "The command's memory", "The largest worker's"], measured)


if __name__ == "__main__":
    main()

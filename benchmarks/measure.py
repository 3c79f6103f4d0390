"""Clocks and inputs that the timings share."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.simulations.sets import REWARDS
from threshold_tasks.cli.app import ENVIRONMENT

THRESHOLDS = str(Path(sys.executable).parent / "thresholds")
SHAPES = ("even", "piled up near 1", "heavily tied", "rare positives", "weighted", "float32")


def best_times(*functions, repeats=5):
    """The best of several calls of each function, in seconds, taken in turns so that all meet the same load."""
    best = [np.inf] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost(command, folder, repeats=1, **settings):
    """The best wall time of a command, and the peak memory of its largest process."""
    # A child starts with its parent's peak, so a small process stands in between.
    probe = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode;"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024);"
        "sys.exit(status)"
    )
    environment = {**os.environ, **ENVIRONMENT, "PREFECT_HOME": str(Path(folder) / "prefect"), **settings}
    found = []
    for _ in range(repeats):
        arguments = [sys.executable, "-c", probe, *map(str, command)]
        done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command} exited {done.returncode}: {done.stderr[-2000:]}")
        found.append(Cost(*map(float, done.stdout.split())))
    return min(found, key=lambda one: one.seconds)


def arrays(shape, rows, seed):
    """Scores, 0/1 labels and weights."""
    random = np.random.default_rng(seed)
    chance = random.beta(0.3, 12, rows) ** 0.7 if shape == "rare positives" else random.random(rows)
    if shape == "rare positives":
        labels = random.random(rows) < 1 / (1 + np.exp(-20 * (chance - 0.4)))
    else:
        labels = random.random(rows) < chance
    scores = {
        "piled up near 1": lambda: 1 - (1 - chance) ** 6,
        "heavily tied": lambda: chance.round(2),
        "float32": lambda: chance.astype(np.float32),
    }.get(shape, lambda: chance)()
    return scores, labels.astype(int), random.exponential(size=rows) + 0.01 if shape == "weighted" else None


def write_config(folder, data, objective=REWARDS, name="model"):
    """A config for an `evaluation_set`."""
    columns = {"score": "confidence", "label": "correct", "id": "id", **data}
    config = {
        "name": name,
        "data": {key: value for key, value in columns.items() if value is not None},
        "objective": objective,
    }
    (path := Path(folder, f"{name}.yaml")).write_text(json.dumps(config))
    return path


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def table(header, rows):
    """Print Markdown a row at a time, which also shows progress."""
    print(f"\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)

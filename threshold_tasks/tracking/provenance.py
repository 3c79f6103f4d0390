"""Who made a run, and from what: the commit, and fingerprints of the data and the config."""

import getpass
import hashlib
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Dataset

from threshold_tasks.config import Config
from threshold_tasks.config.fields import is_address
from threshold_tasks.data import strings
from threshold_tasks.data.evaluation import INPUTS, EvaluationSet
from threshold_tasks.data.parts import each
from threshold_tasks.data.strings import TEXT
from threshold_tasks.passwords import redact_address


def who() -> str:
    """In CI the account's name says nothing, so the person who started the job comes first."""
    for name in ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "MLFLOW_TRACKING_USERNAME"):
        if os.environ.get(name):
            return os.environ[name]
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"


def commit(config_path: str | None) -> str | None:
    """The commit of the repository that holds the config, or else the one that CI names."""
    folder = Path(config_path).parent if config_path else None
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "--verify", "HEAD"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=5).stdout.strip()
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")


def data_fingerprint(evaluation: EvaluationSet) -> str:
    """Of the mapped columns' values: the same for any file format, row order and partitioning."""
    return digest(str(each(_sum_of_hashes, evaluation).total(int) % 2**64).encode())


def _sum_of_hashes(evaluation: EvaluationSet) -> int:
    total = 0
    for frame in evaluation.frames():
        frame = frame.drop(columns=INPUTS, errors="ignore")
        if "id" in frame and frame["id"].dtype == TEXT:  # pandas would make a Python object of each.
            frame = frame.assign(id=strings.fingerprints(strings.to_arrow(frame["id"])))
        total += int(pd.util.hash_pandas_object(frame, index=False, categorize=False).to_numpy().sum())
    return total


def dataset(path: str | None, fingerprint: str, rows: int) -> Dataset:
    """Describe an evaluation set as MLflow does its own datasets. It holds no row."""
    path = path and redact_address(path)
    scheme = path.partition(":")[0].lower() if path and is_address(path) else "local"
    if path is None:
        source: tuple[str, dict[str, object]] = "code", {"tags": {}}
    else:
        source = ("http", {"url": path}) if scheme in ("http", "https") else (scheme[:36], {"uri": path})
    name = Path(path.partition("?")[0]).name[:200] if path else ""
    return Dataset(name or "frame", fingerprint, source[0], json.dumps(source[1]), None, json.dumps({"num_rows": rows}))


def config_fingerprint(config: Config) -> str:
    """Of the settings, without paths and places in MLflow, which differ between checkouts."""
    paths: dict[str, Any] = {"data": {"path"}, "validation": {"suite"}, "tracking": True}
    settings = json.loads(config.model_dump_json(exclude=paths, exclude_defaults=True))
    return digest(json.dumps(settings, sort_keys=True).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]

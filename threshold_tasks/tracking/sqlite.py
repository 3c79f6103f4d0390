"""MLflow's embedded store: made whole or not at all, and still of use after its folder has moved."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.file_utils import get_local_path_or_none, path_to_local_sqlite_uri
from sqlalchemy.engine import make_url

ARTIFACTS = "mlruns"


def file_of(uri: str) -> Path | None:
    return Path(make_url(uri).database or "") if uri.startswith("sqlite:///") else None


def absolute(uri: str) -> str:
    """MLflow caches stores by address, so a relative one would outlive a change of directory."""
    file = file_of(uri)
    if file is None or file.is_absolute():
        return uri
    return make_url(uri).set(database=str(file.absolute())).render_as_string()


def is_made(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def make(file: Path) -> None:
    """A migration that is cut short leaves a file that cannot be opened, so it runs under another name."""
    if is_made(file):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if is_made(file):
            return
        prefix = f"{file.name}.unfinished-"
        for left in [path for path in file.parent.iterdir() if path.name.startswith(prefix)]:
            left.unlink()
        draft = file.with_name(prefix + uuid.uuid4().hex)
        SqlAlchemyStore(path_to_local_sqlite_uri(draft), (file.parent / ARTIFACTS).as_uri()).engine.dispose()
        draft.replace(file)


def new_location(file: Path) -> str:
    """Where a new experiment keeps its files: beside the store, whatever the working directory."""
    return (file.parent / ARTIFACTS / f"thresholds-{uuid.uuid4().hex[:12]}").as_uri()


def moved(file: Path, location: str) -> str:
    """The store holds absolute paths. If the same folder is now beside it, that one is meant."""
    stored = Path(get_local_path_or_none(location) or "")
    if ARTIFACTS not in stored.parts:
        return location
    beside = file.parent.joinpath(ARTIFACTS, *reversed(stored.parts[::-1][: stored.parts[::-1].index(ARTIFACTS)]))
    return beside.as_uri() if beside != stored and beside.is_dir() else location


def follow_move(file: Path, experiment: str, location: str) -> None:
    """Correct the stored paths after a move.

    This takes SQL, since MLflow has no call for it. Without it, new runs would write to the old place, and
    MLflow's UI would show no earlier report.
    """
    if (found := moved(file, location)) == location:
        return
    with closing(sqlite3.connect(file, timeout=20)) as database, database:
        database.create_function("moved", 1, lambda stored: moved(file, stored))
        database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (found, experiment))
        database.execute("UPDATE runs SET artifact_uri = moved(artifact_uri) WHERE experiment_id = ?", (experiment,))

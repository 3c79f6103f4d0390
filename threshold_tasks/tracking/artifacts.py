"""A run's files in MLflow. A transfer may take long, for as long as the tracking server answers."""

import posixpath
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from threshold_tasks.tracking import sqlite
from threshold_tasks.tracking.waiting import call

_SLOWEST_BYTES_A_SECOND = 10_000


class Artifacts:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._uri, location = client.tracking_uri, run.info.artifact_uri
        if file := sqlite.file_of(self._uri):
            location = sqlite.moved(file, location)
        self.location: str = location
        self._ping = partial(client.get_experiment, run.info.experiment_id)
        self._store = call(self._uri, partial(get_artifact_repository, location, tracking_uri=self._uri))

    def upload(self, folder: Path, names: Collection[str]) -> None:
        """Upload those of the named files that the folder has."""
        # The smallest goes first, so that a silent artifact store is found out soon.
        for size, name in sorted(((folder / name).stat().st_size, name) for name in names if (folder / name).exists()):
            self._transfer(partial(self._store.log_artifact, str(folder / name), posixpath.dirname(name) or None), size)

    def upload_folder(self, folder: Path, name: str) -> None:
        size = sum(file.stat().st_size for file in folder.rglob("*"))
        self._transfer(partial(self._store.log_artifacts, str(folder), name), size)

    def download(self, names: Collection[str], folder: Path, within: str | None = None) -> None:
        """Download those of the named files that the run has."""
        for file in call(self._uri, partial(self._store.list_artifacts, within)):
            if (name := Path(file.path).name) in names and file.is_dir:
                (folder / name).mkdir()
                self.download(self.names_in(file.path), folder / name, file.path)
            elif name in names:
                # The public download_artifacts uses a thread pool, which Python joins at exit. On a silent
                # server, a command would then hang for minutes after reporting the failure.
                self._transfer(partial(self._store._download_file, file.path, str(folder / name)), file.file_size or 0)

    def names_in(self, path: str) -> list[str]:
        """The names in a folder. A file has none."""
        listed = call(self._uri, partial(self._store.list_artifacts, path))
        return [posixpath.basename(file.path) for file in listed if file.path != path]

    def has(self, path: str) -> bool:
        listed = call(self._uri, partial(self._store.list_artifacts, posixpath.dirname(path.rstrip("/")) or None))
        return path.rstrip("/") in {file.path for file in listed}

    def _transfer(self, work: Callable[[], object], size: int) -> None:
        call(self._uri, work, size / _SLOWEST_BYTES_A_SECOND, self._ping)

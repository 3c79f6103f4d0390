import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from threshold_tasks.cli.app import ENVIRONMENT, invoke

# Before MLflow and Prefect are imported: no telemetry, and none of the developer's own servers or CI settings.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "PREFECT_", "GITHUB_", "CI_MERGE_"))]:
    del os.environ[name]
PREFECT_HOME = tempfile.TemporaryDirectory()
os.environ.update(ENVIRONMENT, PREFECT_HOME=PREFECT_HOME.name)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.support import SHARED, free_port, serving  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Public data sets that are not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def client(here, empty_store):
    """A client for a real, empty MLflow store at the default place. A copy saves migrating a new one."""
    from mlflow import MlflowClient

    shutil.copy(empty_store, here / "mlflow.db")
    return MlflowClient(f"sqlite:///{here / 'mlflow.db'}")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def text(self):
        """Both streams, without line wrapping."""
        return " ".join((self.out + self.err).split())


@pytest.fixture
def cli(here, capsys):
    """Run `thresholds ...` in this process, which saves importing everything again."""

    def run(*arguments):
        capsys.readouterr()
        with mock.patch.dict(os.environ):  # A command's settings for its own process must not reach later tests.
            status = invoke([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The API address of a real `prefect server` on loopback."""
    port = free_port()
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    home = tmp_path_factory.mktemp("prefect")
    with serving(command, f"http://127.0.0.1:{port}/api/health", home, PREFECT_HOME=home):
        yield f"http://127.0.0.1:{port}/api"
        # Prefect sends logs and events in the background, and would retry for a minute at exit.
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture
def prefect_api(prefect_server, monkeypatch):
    """Point flows, in this process and its children, at that server."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    with temporary_settings({PREFECT_API_URL: prefect_server}):
        yield prefect_server


@pytest.fixture(scope="module")
def browser():
    """Module-wide only: Playwright holds an event loop, under which Prefect would run flows differently."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=Path(path))
        yield chromium
        chromium.close()

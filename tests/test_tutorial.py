"""The tutorial, command for command, on a real MLflow server and a model server in a fresh environment."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

from tests.support import ROOT, environment, free_port, serving
from tests.test_docs import commands, save_if_named

pytestmark = pytest.mark.slow


def test_the_tutorial_goes_from_training_to_a_rollback(here):
    ports = {"5000": str(free_port()), "5001": str(free_port())}
    page = re.sub(r"\b500[01]\b", lambda port: ports[port[0]], (ROOT / "docs" / "tutorial.md").read_text())
    settings = {
        "UV_SYSTEM_CERTS": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENV_ROOT": here / "envs",
    }
    printed, live = "", []
    with ExitStack() as servers:
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            if language == "json":
                shown, served = (pd.DataFrame(json.loads(reply)["predictions"]) for reply in (text, printed))
                pd.testing.assert_frame_equal(shown, served.round(1))
            for line in [] if save_if_named(text) or language != "sh" else commands(text):
                if line.startswith("export "):
                    settings.update([line.removeprefix("export ").split("=")])
                elif line.endswith("&"):
                    port = re.search(r"--port (\d+)", line)[1]
                    Path(port).mkdir()
                    health = f"http://127.0.0.1:{port}/health"
                    servers.enter_context(serving(shlex.split(line)[:-1], health, port, **settings))
                else:
                    line = line.replace("RUN_ID", re.search(r"run (\w{32})|$", printed)[1] or "")
                    done = subprocess.run(line, shell=True, env=environment(**settings), capture_output=True, text=True)
                    assert done.returncode == int(line.endswith("# exits 1")), f"{line}\n{done.stdout}{done.stderr}"
                    printed = done.stdout
                    if "--promote" in line:
                        live.append(live_and_exported(settings["MLFLOW_TRACKING_URI"]))
    assert live == [("1", "1"), ("2", "2"), ("2", "2"), ("1", "1")]
    [built] = (here / "envs").iterdir()
    assert list(built.glob("lib/*/site-packages/sklearn")) and not list(
        built.glob("lib/*/site-packages/*threshold_tasks*")
    )


def live_and_exported(address):
    client = MlflowClient(address, address)
    live, exported = (client.get_model_version_by_alias(name, "champion") for name in ("parcels", "parcels-deciding"))
    return live.version, exported.tags["thresholds_exported_version"]

"""Data and servers that several test files need."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.simulations import sets

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "data"
CONFIGS = ROOT / "configs"
EXAMPLES = CONFIGS / "data"
BIN = Path(sys.executable).parent

REWARDS = sets.REWARDS
RULES = dict(zip(("act_rate", "precision", "correct_rate", "answer_f1"), sets.RULES.values(), strict=True))
# The data sections for the examples' support*.csv and for the CLINC releases.
SUPPORT = {"path": str(EXAMPLES / "support.csv"), "score": "confidence", "label": "correct", "id": "id"}
CLINC = {"score": "confidence", "expected": "expected", "predicted": "predicted", "id": "id"}


def write_config(path="thresholds.yaml", **sections):
    """A config for the example data, with any section replaced."""
    config = {"name": "bot", "data": SUPPORT, "objective": REWARDS, **sections}
    Path(path).write_text(json.dumps(config, ensure_ascii=False, default=str), encoding="utf-8")
    return str(path)


def add_versions(client, count, name="bot", distinct=False):
    """Versions of one source, unless `distinct`. A server wants a version's source to lie in a run."""
    trained = client.create_run("0").info.run_id
    client.create_registered_model(name)
    for number in range(count):
        client.create_model_version(name, f"runs:/{trained}/model{number * distinct}", trained)


def printed_command(text, containing):
    """The arguments of the `thresholds` command that a message ends a line with."""
    [line] = [line for line in text.splitlines() if containing in line and ": thresholds " in line]
    return shlex.split(line.rpartition(": thresholds ")[2].replace("'why'", "'It is meant'"))


def environment(**settings):
    """For a child process: this environment's commands come first."""
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **{k: str(v) for k, v in settings.items()}}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)
    return found


@contextmanager
def serving(command, health_url, folder, **settings):
    """Run a server until the block ends, with its output in folder/server.log."""
    log = Path(folder) / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment(**settings),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def healthy():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return urllib.request.urlopen(health_url, timeout=5).status == 200

    try:
        wait_for(healthy, 240)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

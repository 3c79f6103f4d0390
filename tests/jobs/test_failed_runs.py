"""A run that fails destroys nothing, and says what is live."""

import errno
import gzip
import json
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import threshold_tasks as tt
from tests.stores import GOOD, RESCALED, WORSE, passed
from tests.support import BIN, SUPPORT, add_versions, environment, wait_for, write_config
from threshold_tasks.jobs.audit import history
from threshold_tasks.tracking import folder


@pytest.fixture
def config(client):
    return write_config(data={**SUPPORT, "path": shutil.copy(GOOD, "eval.dat")})


@pytest.mark.parametrize(
    ("options", "status", "file"),
    [
        (["--data", "absent.csv"], 2, "validation.json"),
        (["--data", WORSE, "--baseline", "release"], 1, "report.html"),
        (["--data", RESCALED, "--dry-run"], 0, "report.html"),
    ],
    ids=["invalid", "blocked", "dry"],
)
def test_only_an_accepted_run_replaces_an_accepted_one_in_out(cli, config, options, status, file):
    first = passed(config, out="release")
    ran = cli("run", config, *options, "--out", "release")
    assert (ran.status, "files are in release/not-accepted" in ran.text) == (status, True)
    assert Path("release/not-accepted", file).exists()
    assert tt.load_policy("release") == first.policy
    second = passed(config, RESCALED, baseline="release", out="release")
    assert (second.baseline_run_id, tt.load_policy("release")) == (first.run_id, second.policy)
    assert not Path("release/not-accepted").exists()


@pytest.mark.parametrize(
    "command",
    [
        "run thresholds.yaml --summary eval.dat",
        "run thresholds.yaml --junit ./thresholds.yaml",
        "run thresholds.yaml --data other.txt --summary link.md",
        "run broken.yaml --summary packed.csv",
        "compare thresholds.yaml eval.dat other.txt --junit other.txt",
        "run thresholds.yaml --data release/evaluation.parquet --out release",
        "apply release packed.csv --out packed.csv",
        "calibrate thresholds.yaml --data scores.svg --plot scores.svg",
    ],
)
def test_no_output_overwrites_an_input(cli, config, here, command):
    passed(config, out="release")
    for name in ("other.txt", "scores.svg"):
        shutil.copy(RESCALED, name)
    Path("link.md").symlink_to("other.txt")
    Path("packed.csv").write_bytes(gzip.compress(GOOD.read_bytes()))
    Path("broken.yaml").write_text("data: {path: packed.csv")
    before = {file: file.read_bytes() for file in here.rglob("*") if file.is_file()}
    ran = cli(*command.split())
    assert (ran.status, "Name another file" in ran.err) == (2, True)
    assert {file: file.read_bytes() for file in here.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize(("failing", "live"), [("set_registered_model_alias", "1"), ("set_registered_model_tag", "2")])
def test_if_tagging_fails_the_message_and_the_record_say_what_is_live(client, cli, config, monkeypatch, failing, live):
    add_versions(client, 2)
    passed(config, GOOD, 1, promote=True)
    write = getattr(type(client), failing)

    def fail(self, name, key, value):
        if key in ("champion", "thresholds_run_id"):
            raise OSError("500 Internal Server Error")
        write(self, name, key, value)

    with monkeypatch.context() as patch:
        patch.setattr(type(client), failing, fail)
        ran = cli("run", config, "--data", RESCALED, "--model-version", 2, "--promote")
    assert (ran.status, f"Version {live} is live" in ran.err) == (3, True)
    assert tt.load_policy("models:/bot").model_version == live
    stored = Path(client.download_artifacts(history(config).runs[-1].run_id, "result.json"))
    assert json.loads(stored.read_text())["promoted"] == (live == "2")


@pytest.fixture
def scratch(here):
    (here / "scratch").mkdir()
    return here / "scratch"


def test_a_full_disk_is_named_and_nothing_is_left(cli, config, scratch, monkeypatch):
    def fill(path, _):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(folder, "write_evaluation", fill)
    ran = cli("run", config)
    assert (ran.status, "No space left" in ran.err, "Traceback" in ran.err) == (3, True, False)
    assert (list(scratch.iterdir()), history(config).runs) == ([], ())


@pytest.mark.slow
def test_sigterm_is_named_and_nothing_is_left(client, config, scratch):
    client.create_registered_model("bot", {"thresholds_lock_other": repr(time.time() + 50)})
    command = [BIN / "thresholds", "run", config, "--summary", "summary.md"]
    with subprocess.Popen(command, env=environment(TMPDIR=scratch), stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: list(scratch.glob("*/evaluation.parquet")))  # The lock holds it up from here on.
        process.send_signal(signal.SIGTERM)
        error = process.communicate(timeout=60)[1]
    assert (process.returncode, "SIGTERM" in error, "Traceback" in error) == (3, True, False)
    assert list(scratch.iterdir()) == [] and "SIGTERM" in Path("summary.md").read_text()

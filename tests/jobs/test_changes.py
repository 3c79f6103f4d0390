"""Which changes to a file or a config call for a run: each of them once, and none that could put wrong scores live."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.stores import GOOD, RESCALED, WORSE, passed
from tests.support import REWARDS, SUPPORT, add_versions, write_config
from threshold_tasks.jobs import changes, inputs
from threshold_tasks.jobs.audit import approve
from threshold_tasks.jobs.request import prepare
from threshold_tasks.jobs.update import run
from threshold_tasks.jobs.watching import look

OWN, BY_VERSION = SUPPORT | {"path": "eval.csv"}, SUPPORT | {"path": "v{version}.csv"}
STRICTER = {"rewards": REWARDS["rewards"] | {"wrong": -5}}


def due(config, version=None):
    return [(one.version, "held" if one.held else one.what) for one in changes.changed(config, version)]


def test_a_new_content_or_setting_is_due_once_and_a_touch_or_a_comment_never(client, cli):
    shutil.copy(GOOD, "eval.csv")
    config = write_config(data=OWN)
    assert due(config) == [(None, "file")]
    passed(config)
    shutil.copy(GOOD, "eval.csv")
    Path(config).write_text(Path(config).read_text() + "\n# A comment.")
    assert due(config) == []
    for content in (WORSE.read_text(), "no table", RESCALED.read_text()):
        Path("eval.csv").write_text(content)
        assert due(config) == [(None, "file")]
        cli("run", config)
        assert due(config) == []
    assert due(write_config(data=OWN, objective=STRICTER)) == [(None, "config")]
    passed(config)
    assert due(config) == []


@pytest.mark.parametrize("how", ["other data", "rollback"])
def test_the_configs_own_file_does_not_come_back_by_itself(client, how):
    shutil.copy(GOOD, "eval.csv")
    first = passed(config := write_config(data=OWN))
    if how == "rollback":
        shutil.copy(RESCALED, "eval.csv")
        passed(config)
        approve(config, first.run_id, "Complaints")
    else:
        passed(config, RESCALED)
    assert due(config) == [] and changes.repeated_run(prepare(config), of_this_file=True)
    assert due(write_config(data=OWN, objective=STRICTER)) == [(None, "held")]


def test_a_file_that_versions_share_is_not_taken_for_the_live_ones(client):
    add_versions(client, 1)
    shutil.copy(GOOD, "eval.csv")
    passed(config := write_config(data=OWN), None, 1, promote=True)
    assert due(write_config(data=OWN, objective=STRICTER)) == [("1", "config")]
    shutil.copy(RESCALED, "eval.csv")
    assert (due(config), due(config, "champion")) == ([("1", "held")], [("1", "file")])


def test_a_version_is_judged_again_when_its_own_file_changes(client):
    add_versions(client, 2)
    config = write_config(data=BY_VERSION)
    for version, data in ((1, GOOD), (2, WORSE)):
        shutil.copy(data, f"v{version}.csv")
        run(config, None, version, promote=True)
    assert due(config) == []
    shutil.copy(RESCALED, "v2.csv")
    assert [(one.version, one.may_promote) for one in changes.changed(config)] == [("2", True)]
    assert due(write_config(data=BY_VERSION, objective=STRICTER)) == [("1", "config"), ("2", "file")]


def test_a_file_counts_once_it_is_quiet_and_a_short_one_only_after_longer(client):
    def written(path, seconds_ago):
        os.utime(path, (time.time() - seconds_ago,) * 2)

    add_versions(client, 2)
    written(config := write_config(data=BY_VERSION), 60)
    shutil.copy(GOOD, "v1.csv")
    passed(config, None, 1, promote=True)
    for lines, seconds_ago, is_due in ((None, 2, False), (None, 11, True), (300, 60, False), (300, 121, True)):
        Path("v2.csv").write_text("".join(RESCALED.read_text().splitlines(keepends=True)[:lines]))
        written("v2.csv", seconds_ago)
        assert look(config, None, new_versions=True).new_versions == is_due


def test_a_broken_config_and_a_file_that_never_comes_are_reported(client, monkeypatch):
    monkeypatch.setattr(inputs, "QUIET", 0)
    monkeypatch.setattr("threshold_tasks.jobs.versions.PATIENCE", 0)
    add_versions(client, 1)
    assert "Version 1 still has no evaluation set" in look(write_config(data=BY_VERSION), None, True).notices[0]
    assert "Did you mean 'objective'" in look(write_config(objectiv={}), None, True).notices[0]

"""A history of releases through the main flow, into a real MLflow store."""

import httpx
import pytest

import threshold_tasks as tt
from tests.simulations.releases import flagged, intent_releases
from tests.support import CLINC, write_config
from threshold_tasks.flows import update_thresholds


def check_release_history(files, client, prefect_api):
    """Release a first model, a retrain, a rescaled one and (twice) a worse one. Return the first and third results."""
    config = write_config(data=CLINC)
    first = update_thresholds(config, files[1])
    assert "no baseline" in flagged(first, "warn")["baseline"]
    assert {check.status for check in update_thresholds(config, files[2]).checks} == {"pass"}
    third = update_thresholds(config, files[3])
    assert [check.name for check in third.checks if check.status != "pass"] == ["score_drift"]
    for _ in range(2):
        with pytest.raises(tt.Blocked, match="regression") as blocked:
            update_thresholds(config, files[4])
        assert blocked.value.comparison.baseline_run_id == third.run_id
    tags = client.get_registered_model("bot").tags
    assert (tags["thresholds_run_id"], tags["thresholds_last_verdict"]) == (third.run_id, "block")

    query = {"limit": 1, "sort": "CREATED_DESC", "artifacts": {"key": {"any_": ["thresholds-bot"]}}}
    (artifact,) = httpx.post(f"{prefect_api}/artifacts/filter", json=query).json()
    assert "Blocked: bot" in artifact["data"]
    assert httpx.get(f"{prefect_api}/flow_runs/{artifact['flow_run_id']}").json()["state_type"] == "FAILED"
    return first, third


def value_at(frame, threshold):
    """The mean reward, with 1 for a right answer, -2 for a wrong one and 0 for none."""
    right = frame["correct"].to_numpy()[frame["confidence"].to_numpy() >= threshold]
    return (right.sum() - 2 * (~right).sum()) / len(frame)


def best_value(frame):
    return max(value_at(frame, threshold) for threshold in frame["confidence"])


def test_a_generated_release_history_through_the_flow(client, prefect_api):
    frames = intent_releases()
    files = {version: f"v{version}.csv" for version in frames}
    for version, frame in frames.items():
        frame.to_csv(files[version], index=False)
    first, third = check_release_history(files, client, prefect_api)
    assert first.value == pytest.approx(best_value(frames[1]))
    assert value_at(frames[1], first.threshold) == pytest.approx(first.value)
    assert third.drift.old_threshold_kept.value == pytest.approx(value_at(frames[3], third.baseline.thresholds["act"]))
    served = float(client.get_registered_model("bot").tags["threshold_act"])
    assert value_at(frames[3], served) == pytest.approx(best_value(frames[3]))


@pytest.mark.slow
def test_the_clinc_release_history_gives_the_published_figures(shared, client, prefect_api):
    files = {version: shared / "releases" / f"clinc_v{version}.csv" for version in range(1, 5)}
    first, third = check_release_history(files, client, prefect_api)
    assert (first.threshold, round(first.value, 4)) == (0.553461, 0.5996)
    assert third.drift.old_threshold_kept.value == pytest.approx(0.51, abs=0.005)
    assert client.get_registered_model("bot").tags["threshold_act"] == "0.86158"

"""The flow that checks live scores for drift between releases, without labels."""

from pathlib import Path

from threshold_tasks.flows.base import flow
from threshold_tasks.monitor import MonitorResult
from threshold_tasks.tasks import live


@flow(name="monitor-thresholds")
def monitor_thresholds(
    config: str | Path, data: str | Path, model_version: str | int | None = None, tolerance: float | None = None
) -> MonitorResult:
    """Compare live scores with those of the accepted run, and record the comparison in MLflow.

    Args:
        config: The path of the config whose accepted run to compare with.
        data: A file of live scores. It needs no labels.
        model_version: The model version that made the scores. The default is the live version.
        tolerance: The change in act rate to allow. The default is 0.03, or a quarter of the act rate if less.

    Returns:
        The comparison, whose verdict is "steady".

    Raises:
        Alarm: The act rate has moved. The exception's `monitoring` attribute holds the comparison.

    Example:
        >>> from threshold_tasks.flows import monitor_thresholds, update_thresholds
        >>> accepted = update_thresholds("configs/rewards.yaml")
        >>> monitor_thresholds("configs/rewards.yaml", "configs/data/support.csv").verdict
        'steady'
    """
    baseline = live.find_accepted(config, model_version)
    monitoring = live.compare_live(baseline, data, tolerance)
    return live.sound_alarm(live.record_monitoring(baseline, monitoring, data))

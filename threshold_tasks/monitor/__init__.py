"""Compare live scores with those of an accepted run, without labels."""

from threshold_tasks.monitor.compare import compare_scores, read_live
from threshold_tasks.monitor.result import Alarm, MonitorResult

__all__ = ["Alarm", "MonitorResult", "compare_scores", "read_live"]

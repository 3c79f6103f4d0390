"""Prefect flows. Each only composes tasks."""

from threshold_tasks.flows.cross_validation import cross_validate_thresholds
from threshold_tasks.flows.many import update_folder
from threshold_tasks.flows.monitor import monitor_thresholds
from threshold_tasks.flows.stream import feed_stream
from threshold_tasks.flows.triggers import update_new_versions, update_on_change, update_on_event, update_on_schedule
from threshold_tasks.flows.update import update_thresholds

__all__ = [
    "cross_validate_thresholds",
    "feed_stream",
    "monitor_thresholds",
    "update_folder",
    "update_new_versions",
    "update_on_change",
    "update_on_event",
    "update_on_schedule",
    "update_thresholds",
]

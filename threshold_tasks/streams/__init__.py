"""Learners that update a threshold with each request, between releases."""

from threshold_tasks.streams.act_rate import RunningActRate
from threshold_tasks.streams.adaptive import AdaptiveThreshold

__all__ = ["AdaptiveThreshold", "RunningActRate"]

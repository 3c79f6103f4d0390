"""Ways to choose thresholds. Each is one file behind the Estimator interface."""

from threshold_tasks.core.estimators.base import Estimator, Fit, Status
from threshold_tasks.core.estimators.by_category import ByCategory
from threshold_tasks.core.estimators.cascade import Cascade
from threshold_tasks.core.estimators.every_segment import EverySegment
from threshold_tasks.core.estimators.exact import Exact
from threshold_tasks.core.estimators.fold_mean import FoldMean
from threshold_tasks.core.estimators.guaranteed import Guaranteed
from threshold_tasks.core.estimators.per_segment import PerSegment
from threshold_tasks.core.estimators.smoothed import Smoothed

__all__ = [
    "ByCategory",
    "Cascade",
    "Estimator",
    "EverySegment",
    "Exact",
    "Fit",
    "FoldMean",
    "Guaranteed",
    "PerSegment",
    "Smoothed",
    "Status",
]

"""Derive confidence thresholds from what you want, on every update.

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from threshold_tasks.api import calibrate as calibrate
    from threshold_tasks.api import compare as compare
    from threshold_tasks.api import tune as tune
    from threshold_tasks.api import tune_config as tune_config
    from threshold_tasks.config import Config as Config
    from threshold_tasks.config import load_config as load_config
    from threshold_tasks.cross_validation import cross_validate as cross_validate
    from threshold_tasks.elicitation import elicit as elicit
    from threshold_tasks.elicitation import measure_rewards as measure_rewards
    from threshold_tasks.errors import ServiceError as ServiceError
    from threshold_tasks.errors import UserError as UserError
    from threshold_tasks.policy import Policy as Policy
    from threshold_tasks.results import Blocked as Blocked
    from threshold_tasks.results import Comparison as Comparison
    from threshold_tasks.results import Result as Result
    from threshold_tasks.serving import load_policy as load_policy
    from threshold_tasks.serving.following import LivePolicy as LivePolicy
    from threshold_tasks.streams import AdaptiveThreshold as AdaptiveThreshold
    from threshold_tasks.streams import RunningActRate as RunningActRate

_HOMES = {
    "AdaptiveThreshold": "streams",
    "Blocked": "results",
    "Comparison": "results",
    "Config": "config",
    "LivePolicy": "serving.following",
    "Policy": "policy",
    "Result": "results",
    "RunningActRate": "streams",
    "ServiceError": "errors",
    "UserError": "errors",
    "calibrate": "api",
    "compare": "api",
    "cross_validate": "cross_validation",
    "elicit": "elicitation",
    "load_config": "config",
    "load_policy": "serving",
    "measure_rewards": "elicitation",
    "tune": "api",
    "tune_config": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("threshold-tasks")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__

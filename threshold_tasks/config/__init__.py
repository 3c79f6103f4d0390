"""The config: one YAML file for each model."""

from threshold_tasks.config.loading import ConfigLike, load_config, load_objective
from threshold_tasks.config.model import Config, Data, Gate, Validation
from threshold_tasks.config.objective import Action, Objective

__all__ = [
    "Action",
    "Config",
    "ConfigLike",
    "Data",
    "Gate",
    "Objective",
    "Validation",
    "load_config",
    "load_objective",
]

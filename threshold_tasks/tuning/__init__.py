"""Tune an evaluation set, and say what came of it."""

from threshold_tasks.tuning.tune import (
    cold_start,
    compile_and_tune,
    current_boost,
    objective_of,
    tune_compiled,
    tune_evaluation,
)

__all__ = ["cold_start", "compile_and_tune", "current_boost", "objective_of", "tune_compiled", "tune_evaluation"]

"""The direction of a score. This is the one place that applies it."""

from typing import Literal, TypeVar

from threshold_tasks.core.arrays import Floats

Direction = Literal["higher", "lower"]
Scores = TypeVar("Scores", float, Floats)


def oriented(scores: Scores, direction: Direction) -> Scores:
    """Turn the user's scores or thresholds into the core's, where higher means act, or turn them back."""
    return 0.0 - scores if direction == "lower" else scores  # A plain minus would turn 0.0 into -0.0.

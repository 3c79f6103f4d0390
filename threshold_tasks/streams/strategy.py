"""The interface between `AdaptiveThreshold` and its strategies for choosing when to explore."""

import math
from abc import ABC, abstractmethod
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from threshold_tasks.config.fields import Section
from threshold_tasks.core.arrays import Floats, Ints
from threshold_tasks.core.objective import CompiledObjective
from threshold_tasks.streams.learner import LearnerState
from threshold_tasks.streams.sketch import Sketch

Hex128 = Annotated[str, Field(pattern="^[0-9a-f]{1,32}$")]


class StrategyState(Section):
    """What every strategy saves: its random generator, and the `low`, `high` and `sums` of its sketch."""

    model_config = LearnerState.model_config

    random: tuple[Hex128, Hex128]
    """PCG64's state and increment. They are text because many JSON readers cannot hold 128-bit numbers."""
    low: list[FiniteFloat] = []
    high: list[FiniteFloat] = []
    sums: list[list[Annotated[FiniteFloat, Field(ge=0)]]] = []
    faded_at: NonNegativeInt = 0
    """The round at which the sketch's counts were last decayed."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.low) == len(self.high) == len(self.sums) or self.low != sorted(set(self.low)):
            raise ValueError("low, high and sums must describe the same ascending intervals")
        return self


def generator_state(random: np.random.Generator) -> tuple[str, str]:
    numbers = random.bit_generator.state["state"]
    return f"{numbers['state']:x}", f"{numbers['inc']:x}"


class Strategy(ABC):
    """Counts events in a sketch and decides from it. `rounds` is always the number of decisions so far."""

    def __init__(self, objective: CompiledObjective, window: int | None, state: StrategyState) -> None:
        self.objective, self.window, self.faded_at = objective, window, state.faded_at
        sums = np.reshape(state.sums, (len(state.low), objective.kinds + 1))
        self.sketch = Sketch(np.array(state.low), np.array(state.high), sums)
        bits = np.random.PCG64()
        bits.state = {**bits.state, "state": {"state": int(state.random[0], 16), "inc": int(state.random[1], 16)}}
        self.random = np.random.Generator(bits)

    @abstractmethod
    def threshold(self) -> float:
        """Return the best threshold on the evidence so far."""

    @abstractmethod
    def decide(self, score: float, rounds: int) -> tuple[bool, bool]:
        """Return whether to act, and whether this round acts in order to explore."""

    @abstractmethod
    def observe(self, score: float, kind: int, rounds: int) -> None:
        """Take in a label. `kind` is its index among the objective's kinds of label."""

    @abstractmethod
    def refit(self, rounds: int) -> None:
        """Bring the threshold up to date with every event so far."""

    @abstractmethod
    def state(self) -> StrategyState:
        """Return a snapshot from which the strategy can continue exactly."""

    def _count(self, scores: Floats, columns: Ints, rounds: int) -> None:
        """Add events to the sketch. With a window, first decay the older counts exponentially."""
        # At this rate, the counts have the same mean age as those in a sliding window: window / 2.
        keep = 1.0 if self.window is None else math.exp(-2 * (rounds - self.faded_at) / self.window)
        self.sketch, self.faded_at = self.sketch.add(scores, columns, keep), rounds

    def _common_state(self) -> dict[str, Any]:
        arrays = {name: array.tolist() for name, array in vars(self.sketch).items()}
        return {"random": generator_state(self.random), "faded_at": self.faded_at, **arrays}

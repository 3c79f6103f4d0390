"""A learner that acts on a set share of requests, and needs no labels."""

from collections import Counter, deque
from heapq import heappop, heappush
from math import inf
from typing import Literal, Self

from pydantic import FiniteFloat, PositiveInt, model_validator

from threshold_tasks.config.fields import Share
from threshold_tasks.config.loading import checked
from threshold_tasks.core.direction import Direction
from threshold_tasks.core.objective import TOLERANCE
from threshold_tasks.streams.learner import BaseLearner, LearnerState, PathLike


class ActRateState(LearnerState):
    learner: Literal["running_act_rate"]
    share: Share
    scores: list[FiniteFloat] = []
    counts: list[PositiveInt] = []
    """How often each score was seen. With a window, the scores are in order of arrival and every count is 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.scores) != len(self.counts):
            raise ValueError("scores and counts must have the same length")
        return self


class RunningActRate(BaseLearner):
    """Act on the best-scoring share of requests, by keeping an exact running quantile of the scores.

    `threshold` is the lowest score that at most `share` of the scores reach. Equal scores are never split.

    Args:
        share: The largest share of requests to act on, from 0 to 1.
        window: The number of recent scores to count. By default all count, and every distinct score is kept.
        direction: "higher" if high scores are better, or "lower" for scores such as distances.

    Example:
        >>> import threshold_tasks as tt
        >>> learner = tt.RunningActRate(0.5)
        >>> [learner.decide(score) for score in (0.2, 0.9, 0.4, 0.7)]
        [False, True, False, True]
        >>> learner.save("learner.json")
        >>> tt.RunningActRate.load("learner.json").threshold
        0.7
    """

    def __init__(self, share: float, *, window: int | None = None, direction: Direction = "higher") -> None:
        settings = {"learner": "running_act_rate", "share": share, "window": window, "direction": direction}
        self._restore(checked(ActRateState, settings, "RunningActRate"))

    def decide(self, score: float) -> bool:
        """Count a request, update the threshold, and return True if the request should be acted on.

        Args:
            score: The request's score, a finite number.
        """
        score = self._oriented(score)
        with self._lock:
            self.rounds += 1
            self._count(score, 1)
            if self.window:
                self._recent.append(score)
                if len(self._recent) > self.window:
                    self._count(self._recent.popleft(), -1)
                # Scores that left the window stay in the heaps with a count of 0, so clear them out at times.
                if len(self._counts) > 2 * self.window:
                    self._build_heaps(Counter(self._recent))
            self._balance()
            return bool(self._acted) and score >= self._acted[0]

    @classmethod
    def load(cls, path: PathLike, share: float | None = None) -> Self:
        """Load a learner that `save` wrote.

        Args:
            path: The saved file.
            share: A new share to apply to the saved scores. The default is the saved share.
        """
        state, learner = ActRateState.load(path), cls.__new__(cls)
        learner._restore(state if share is None else state.model_copy(update={"share": cls(share).share}))
        return learner

    def state(self) -> ActRateState:
        with self._lock:
            scores = list(self._recent if self.window else self._counts)
            counts = [1] * len(scores) if self.window else list(self._counts.values())
            return self._settings.model_copy(update={"rounds": self.rounds, "scores": scores, "counts": counts})

    def _threshold(self) -> float:
        return self._acted[0] if self._acted else inf

    def _restore(self, state: ActRateState) -> None:
        super().__init__(state)
        self.share, self._settings = state.share, state.model_copy(update={"scores": [], "counts": []})
        self._recent = deque(state.scores[-state.window :] if state.window else ())
        self._build_heaps(Counter(self._recent) if self.window else dict(zip(state.scores, state.counts, strict=True)))

    def _build_heaps(self, counts: dict[float, int]) -> None:
        """Split the distinct scores into two heaps whose tops meet at the threshold.

        `_acted` is a min-heap of the scores at or above it. `_ignored` holds the rest, negated to make a max-heap.
        """
        self._counts, self._total, self._total_acted = dict(counts), sum(counts.values()), 0
        ranked, cut = sorted(counts, reverse=True), 0
        while cut < len(ranked) and self._has_room(counts[ranked[cut]]):
            self._total_acted += counts[ranked[cut]]
            cut += 1
        self._acted, self._ignored = ranked[:cut][::-1], [-score for score in ranked[cut:]]

    def _has_room(self, more: int) -> bool:
        """Whether acting on `more` further requests would stay within the share."""
        return self._total_acted + more <= (self.share + TOLERANCE) * self._total

    def _count(self, score: float, change: int) -> None:
        """Add `change` to a score's count. A new score joins the heap on its side of the threshold."""
        acted = bool(self._acted) and score >= self._acted[0]
        if score not in self._counts:
            self._counts[score] = 0
            heappush(self._acted if acted else self._ignored, score if acted else -score)
        self._counts[score] += change
        self._total += change
        self._total_acted += change * acted

    def _balance(self) -> None:
        """Move scores between the heaps until `_acted` holds as many as the share allows."""
        acted, ignored, counts = self._acted, self._ignored, self._counts
        while ignored and self._has_room(counts[-ignored[0]]):
            score = -heappop(ignored)
            if counts[score]:
                self._total_acted += counts[score]
                heappush(acted, score)
            else:
                del counts[score]
        while acted and not (counts[acted[0]] and self._has_room(0)):
            score = heappop(acted)
            if counts[score]:
                self._total_acted -= counts[score]
                heappush(ignored, -score)
            else:
                del counts[score]

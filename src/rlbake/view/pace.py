"""How long a step takes."""

from collections import deque
from statistics import fmean

_STEPS_AVERAGED = 30
_SECONDS_BETWEEN_MARKS = 1  # a scheduler hands out lines in batches, and times within a batch mean nothing


class Pace:
    def __init__(self) -> None:
        self._marks = deque[tuple[int, float]](maxlen=_STEPS_AVERAGED)
        self._stated = deque[float](maxlen=_STEPS_AVERAGED)

    def mark(self, step: int, now: float) -> None:
        """For a step that has only just ended, and never for one of a backlog."""
        if not self._marks or now - self._marks[-1][1] >= _SECONDS_BETWEEN_MARKS:
            self._marks.append((step, now))

    def state(self, seconds: float) -> None:
        """What the trainer says that a step took."""
        self._stated.append(seconds)

    @property
    def seconds(self) -> float | None:
        """The clock is preferred, since it also counts validation and saves."""
        if len(self._marks) > (2 if self._stated else 1):
            (first, began), (last, ended) = self._marks[0], self._marks[-1]
            return (ended - began) / (last - first)
        return fmean(self._stated) if self._stated else None

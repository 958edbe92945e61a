"""The steps that a job has taken, their rewards, and the time left."""

import re

from rlbake.view.pace import Pace
from rlboot.specs.progress import Progress
from rlboot.trainers import KINDS

_STATED_SECONDS = re.compile(r" timing_s/step:(?:np\.float\d+\()?(\d{1,9}(?:\.\d+)?)(?![\d.e])")
_VERLS_BAR = re.compile(r"Training Progress: [^/]{0,200} \d+/(\d{1,12}) \[")
_LARGEST_REWARD = 1e100  # beyond it, the curve's sums could overflow


class Steps:
    def __init__(self) -> None:
        self.last: Progress | None = None
        self.rewards: list[tuple[int, float]] = []
        self._pace, self._has_restarted = Pace(), False
        self._trainers = [kind() for kind in KINDS.values()]
        self._total: int | None = None

    @property
    def seconds_left(self) -> float | None:
        if self._has_restarted or not (self.last and self.last.total and (seconds := self._pace.seconds)):
            return None
        return (self.last.total - self.last.step) * seconds if self.last.step < self.last.total else None

    def add(self, progress: Progress, now: float | None) -> bool:
        """`now` is None for a step of a backlog. Returns False for the step that was added last."""
        before, self.last = None if self._has_restarted else self.last, progress
        if before and before.step == progress.step:
            return False
        if before and before.step > progress.step:
            self._pace = Pace()
        self._has_restarted = False
        while self.rewards and self.rewards[-1][0] >= progress.step:  # these were lost with an attempt
            self.rewards.pop()
        if progress.reward is not None and abs(progress.reward) < _LARGEST_REWARD:
            self.rewards.append((progress.step, progress.reward))
        if now is not None:
            self._pace.mark(progress.step, now)
        return True

    def restart(self) -> None:
        self._pace, self._has_restarted = Pace(), True

    def read_the_pace(self, line: str) -> None:
        if "timing_s/step" in line and (found := _STATED_SECONDS.search(line)):
            self._pace.state(float(found[1]))

    def in_the_trainers_words(self, line: str) -> list[Progress]:
        """For an image whose rlboot is too old to announce steps."""
        if bar := _VERLS_BAR.search(line):
            self._total = int(bar[1])
        block = line.encode(errors="replace")
        steps = (step for trainer in self._trainers for step in trainer.steps_in(block))
        return [Progress(step.step, self._total, step.reward) for step in steps]

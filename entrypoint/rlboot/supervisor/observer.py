"""All that rlboot learns from the job's output."""

import time

from rlboot.explain.backlog import Backlog
from rlboot.specs.report import Step
from rlboot.supervisor.silence import Silence
from rlboot.trainers import Trainer
from rlboot.util.console import say
from rlboot.util.lines import plain
from rlboot.util.wording import count

_MOST_STEPS = 100_000


class Observer:
    def __init__(self, trainer: Trainer, stall_timeout: float | None) -> None:
        self._trainer = trainer
        self._steps: dict[int, Step] = {}
        self.step_seconds: dict[int, float] = {}
        self.last_step_ended = time.monotonic()
        self.backlog = Backlog()
        self.silence = Silence(stall_timeout, trainer.status_line, time.monotonic)
        self.has_heard_the_trainer = False
        self.swallowed_errors = self.last_step = 0

    @property
    def metrics(self) -> tuple[Step, ...]:
        return tuple(step for _number, step in sorted(self._steps.items()))

    def begin(self) -> None:
        self.silence.begin()
        self.last_step_ended = time.monotonic()

    def read(self, block: bytes) -> None:
        block = plain(block)
        self.silence.hear(block)
        self.has_heard_the_trainer = self.has_heard_the_trainer or self._trainer.speaks_in(block)
        steps = self._trainer.steps_in(block)
        for step in steps:
            self._steps[step.step], self.last_step = step, step.step
            self._time(step.step)
            if len(self._steps) > _MOST_STEPS:
                del self._steps[oldest := next(iter(self._steps))], self.step_seconds[oldest]
        self.backlog.add(block, has_a_step=bool(steps))
        self._count_swallowed(self._trainer.swallowed_errors_in(block))

    def swallowed_warning(self) -> str:
        return f"The trainer caught {count(self.swallowed_errors, 'error')} {self._trainer.swallowing}."

    def _time(self, step: int) -> None:
        before, self.last_step_ended = self.last_step_ended, time.monotonic()
        seconds = self.step_seconds[step] = self.last_step_ended - before
        if len(self.step_seconds) == 2:  # the wait for the first includes the trainer's start
            first = next(iter(self.step_seconds))
            self.step_seconds[first] = min(self.step_seconds[first], seconds)

    def _count_swallowed(self, more: int) -> None:
        before, self.swallowed_errors = self.swallowed_errors, self.swallowed_errors + more
        if more and (not before or len(str(before)) < len(str(self.swallowed_errors))):  # at 1, 10, 100 and so on
            say(f"warning: {self.swallowed_warning()}")

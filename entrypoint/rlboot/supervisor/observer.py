"""All that rlboot learns from the job's output."""

import time
from collections.abc import Callable, Sequence

from rlboot.explain.backlog import Backlog
from rlboot.specs.metrics import Logged
from rlboot.supervisor.silence import Silence
from rlboot.trainers import Trainer
from rlboot.util.console import say
from rlboot.util.lines import plain
from rlboot.util.wording import count


class Observer:
    def __init__(
        self, trainer: Trainer, stall_timeout: float | None, on_logged: Callable[[Sequence[Logged]], None]
    ) -> None:
        self._trainer, self._on_logged = trainer, on_logged
        self.backlog = Backlog()
        self.silence = Silence(stall_timeout, trainer.status_line, time.monotonic)
        self.has_heard_the_trainer = False
        self.swallowed_errors = 0

    def read(self, block: bytes) -> None:
        block = plain(block)
        self.silence.hear(block)
        self.has_heard_the_trainer = self.has_heard_the_trainer or self._trainer.speaks_in(block)
        if found := self._trainer.logged_in(block):
            self._on_logged(found)
        self.backlog.add(block, has_a_step=any(each.is_training for each in found))
        self._count_swallowed(self._trainer.swallowed_errors_in(block))

    def swallowed_warning(self) -> str:
        return f"The trainer caught {count(self.swallowed_errors, 'error')} {self._trainer.swallowing}."

    def _count_swallowed(self, more: int) -> None:
        before, self.swallowed_errors = self.swallowed_errors, self.swallowed_errors + more
        if more and (not before or len(str(before)) < len(str(self.swallowed_errors))):  # at 1, 10, 100 and so on
            say(f"warning: {self.swallowed_warning()}")

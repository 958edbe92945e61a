"""All that rlboot learns from the job's output."""

import time
from collections.abc import Callable, Sequence

from rlboot.explain.explainer import Explainer
from rlboot.specs.metrics import Logged
from rlboot.supervisor.backlog import Backlog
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
        self._explainer, self._wants_causes = Explainer(), True
        self.backlog = Backlog(self._study)
        self.silence = Silence(stall_timeout, trainer.status_line, time.monotonic)
        self.has_heard_the_trainer = False
        self.swallowed_errors = 0

    def read(self, block: bytes) -> None:
        block = plain(block)
        self.silence.hear(block)
        self.has_heard_the_trainer = self.has_heard_the_trainer or self._trainer.speaks_in(block)
        self.backlog.add(block)
        self._count_swallowed(self._trainer.swallowed_errors_in(block))

    async def explainer(self) -> Explainer:
        """Once it has read all the output so far."""
        await self.backlog.catch_up()
        return self._explainer

    async def finish(self) -> None:
        """There is a verdict, so the rest of the backlog is read only for its steps."""
        self._wants_causes = False
        await self.backlog.catch_up()

    def swallowed_warning(self) -> str:
        return f"The trainer caught {count(self.swallowed_errors, 'error')} {self._trainer.swallowing}."

    def _study(self, block: bytes) -> None:
        if found := self._trainer.logged_in(block):
            self._on_logged(found)
        if self._wants_causes:
            if any(each.is_training for each in found):
                self._explainer.next_step()
            self._explainer.read(block)

    def _count_swallowed(self, more: int) -> None:
        before, self.swallowed_errors = self.swallowed_errors, self.swallowed_errors + more
        if more and (not before or len(str(before)) < len(str(self.swallowed_errors))):  # at 1, 10, 100 and so on
            say(f"warning: {self.swallowed_warning()}")

"""Follow an attempt's steps: time them, announce them, keep their metrics, and raise their alarms."""

import asyncio
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from rlboot.results.metrics_file import MetricsFile
from rlboot.specs import metrics
from rlboot.specs.events import LOGGED, Logging, Reader, Saved
from rlboot.specs.metrics import Logged, Sample, value_of
from rlboot.specs.progress import Progress
from rlboot.specs.report import Step
from rlboot.specs.verdict import Outcome
from rlboot.state import Attempt
from rlboot.util.console import say

_MOST_STEPS = 100_000
_POLL_SECONDS = 0.25
_MOST_UNWRITTEN = 100


class Logbook:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._node = attempt, attempt.node
        self.steps: dict[int, Step] = {}
        self.step_seconds: dict[int, float] = {}
        self.last_step, self.last_step_ended = 0, time.monotonic()
        self._disk = attempt.resources.enter_context(ThreadPoolExecutor(1))  # a slow one must not hold up a heartbeat
        self._reader = Reader(attempt.folder / LOGGED)
        self._file: MetricsFile | None = None
        self._copied_for: Saved | None = None
        self._has_warned = False
        self._entries = 0

    async def follow(self) -> None:
        self.last_step_ended = time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._catch_up()

    def read_from_the_console(self, found: Sequence[Logged]) -> None:
        """For a trainer whose logger rlboot has no way into."""
        if not self._attempt.history.refresh().logging:
            for logged in found:
                self._add(logged)

    def close(self) -> None:
        self._catch_up()
        if (saved := self._attempt.history.saved) and self.steps and saved != self._copied_for:  # it was never logged
            self._disk.submit(self._copy, saved, True)
        self._disk.submit(int).result()  # all before it has been written

    def _catch_up(self) -> None:
        entries = [each for each in self._reader.new_events() if isinstance(each, Logged | Sample)]
        history = self._attempt.history.refresh()  # afterwards, so that it has all that came before those
        for entry in entries:
            self._add(entry)
        if history.saved and history.saved != self._copied_for and self.steps and history.saved.step <= self.last_step:
            self._copied_for = history.saved  # only now, since a trainer saves a step before it logs it
            self._disk.submit(self._copy, history.saved, history.saved.step >= min(self.steps, default=0))

    def _add(self, entry: Logged | Sample) -> None:
        if self._attempt.rank:
            return
        written = self._disk.submit(self._write, entry)
        self._entries += 1
        if self._entries % _MOST_UNWRITTEN == 0:  # a flood of steps must not pile up in memory
            wait([written], _POLL_SECONDS)
        if isinstance(entry, Logged) and entry.is_training:
            trainer, reward = self._trainer(), value_of("reward", entry.data)
            self._count(Step(entry.step, reward))
            say(str(Progress(entry.step, trainer.total_steps, reward)))
            for alarm in self._node.alarms.raised_by(entry, trainer):
                say(f"warning: {alarm}")
                if alarm.id in self._node.settings.end_on:
                    ending = f"The job was ended, since RLBOOT_END_ON names {alarm.id}."
                    self._attempt.decide(Outcome.ALARM.because(ending, alarm.message, cause=alarm.id))

    def _trainer(self) -> Logging:
        history = self._attempt.history
        settings = history.checked.settings.values() if history.checked else ()
        return history.logging or Logging(scales_loss=any(re.search(r"\b(fp|float)16", each) for each in settings))

    def _count(self, step: Step) -> None:
        before, self.last_step_ended = self.last_step_ended, time.monotonic()
        self.steps[step.step], self.last_step = step, step.step
        seconds = self.step_seconds[step.step] = self.last_step_ended - before
        oldest = next(iter(self.steps))
        if len(self.steps) == 2:  # the wait for the first includes the trainer's start
            self.step_seconds[oldest] = min(self.step_seconds[oldest], seconds)
        elif len(self.steps) > _MOST_STEPS:
            del self.steps[oldest], self.step_seconds[oldest]

    def _write(self, entry: Logged | Sample) -> None:
        try:
            self._file = self._file or MetricsFile(self._node.output)
            self._file.add(entry) if isinstance(entry, Logged) else self._file.add_sample(entry)
        except (OSError, ValueError) as error:
            self._file = None  # the next one finds out what is on the disk
            if not self._has_warned:
                say(f"warning: could not write {self._node.output / metrics.FILE}: {error}. It will lack steps.")
            self._has_warned = True

    def _copy(self, saved: Saved, is_ours: bool) -> None:
        """The folder that a job resumed from may be another run's, so only one that it has saved to gets the copy."""
        if self._file:
            with suppress(OSError):
                self._file.recall_from(Path(saved.folder).parent)
                if is_ours:
                    self._file.copy_to(Path(saved.folder).parent)

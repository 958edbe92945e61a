"""All that is known of a job, from its logs alone, since a log is all that every platform hands out."""

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from rlbake.text import printable
from rlbake.view.nodes import GREETING, Nodes
from rlbake.view.steps import Steps
from rlbake.view.warnings import Warnings
from rlboot.specs.progress import PHASE, Progress

_PHASES = ("gather", "ray", "preflight", "job", "shutdown")
_LABEL = re.compile(r"(?:^|[)\]]:? ?)rlboot: ")  # also after Ray's `(Actor pid=1)`, or an unfinished progress bar
_RETRY = re.compile(r"attempt (\d{1,6}) of \d+ failed: ")
_JOB_STARTS = re.compile(r"Ray has .* Starting the job\.|starting the job, with ")
_LINES_KEPT, _LONGEST_LINE = 30, 4000


@dataclass(frozen=True)
class News:
    text: str
    is_a_warning: bool = False


class JobState:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.nodes, self.steps = Nodes(), Steps()
        self.phase, self.attempt = "", 1
        self.remark = ""  # what rlboot last said in this phase or step
        self.output = deque[tuple[str, str]](maxlen=_LINES_KEPT)  # the job's own last lines, as they came
        self.output_lines = 0
        self.is_current = False  # whether lines come as they are printed, and no longer from a backlog
        self._clock, self._warnings = clock, Warnings()
        self._phase_began: float | None = None
        self._announces = False  # older releases of rlboot announce neither phases nor steps

    @property
    def seconds_in_phase(self) -> float | None:
        return None if self._phase_began is None else self._clock() - self._phase_began

    def read(self, node: str, line: str) -> list[News]:
        if "rlboot: " in line and (label := _LABEL.search(text := printable(line[:_LONGEST_LINE]))):
            return self._hear_rlboot(node, text[label.end() :].rstrip())
        if not line or line.isspace():
            return []
        self.output.append((node, line[:_LONGEST_LINE]))
        self.output_lines += 1
        self.steps.read_the_pace(line)
        if self._announces:
            return []
        return [news for step in self.steps.in_the_trainers_words(line) for news in self._take(step)]

    def _hear_rlboot(self, node: str, words: str) -> list[News]:
        self.nodes.read(node, words)
        if self._warnings.is_news(node, words):
            return [News(words, is_a_warning=True)]
        if step := Progress.in_line(f"rlboot: {words}"):
            self._announces = True
            return self._take(step)
        return [] if node in self.nodes.workers else self._hear_the_head(node, words)

    def _hear_the_head(self, node: str, words: str) -> list[News]:
        if found := PHASE.fullmatch(f"rlboot: {words}"):
            self._announces = True
            return self._enter(found[1])
        if found := _RETRY.match(words):
            self._restart(int(found[1]) + 1)
            return [News(words, is_a_warning=True), *self._enter("gather")]
        if (found := GREETING.match(words)) and found[3] == "head":
            if self.phase not in ("", "gather"):  # the platform has started the job again
                self._restart(self.attempt + 1)
            return self._enter("gather")
        if _JOB_STARTS.match(words):
            if node:
                self.nodes.states[node] = "job"
            return self._enter("job")
        if "warning: " not in words and not words.startswith((" ", "| ")):
            self.remark = words
        return []

    def _enter(self, phase: str) -> list[News]:
        """A log of all nodes repeats each phase, and a slow node may name one that the job has left."""
        is_over = {phase, self.phase} <= {*_PHASES} and _PHASES.index(phase) < _PHASES.index(self.phase)
        if phase == self.phase or is_over:
            return []
        self.phase, self.remark, self._phase_began = phase, "", self._now()
        return [News(f"phase: {phase}")]

    def _take(self, step: Progress) -> list[News]:
        self.remark = ""
        return [News(str(step))] if self.steps.add(step, self._now()) else []

    def _restart(self, attempt: int) -> None:
        self.phase, self.attempt = "", attempt
        self.steps.restart()

    def _now(self) -> float | None:
        return self._clock() if self.is_current else None

"""What the views share: feeding the state from several threads, and what is left on the screen at the end."""

import threading
from abc import ABC, abstractmethod
from typing import Self

from rlbake.text import printable
from rlbake.view.state import JobState, News
from rlboot.specs.verdict import Outcome


class View(ABC):
    """Enter it while the job runs, and `conclude` after leaving it."""

    def __init__(self, *, is_quiet: bool = False) -> None:
        self.state, self._lock, self._is_quiet = JobState(), threading.Lock(), is_quiet

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        return None

    def read(self, node: str, text: str) -> None:
        """Takes one or more lines of a node's log."""
        with self._lock:
            for line in text.splitlines():
                for news in self.state.read(node, line):
                    self._tell(news)

    def catch_up(self) -> None:
        """From now on lines come as they are printed, so their times say how fast the job is."""
        self.state.is_current = True

    def conclude(self, exit_code: int, whole_log: str) -> None:
        """Show what the verdict leaves out. `whole_log` ends the sentence "The whole log is"."""
        state, ending = self.state, self.state.nodes.ending(exit_code)
        evidence, has_failed = ending.evidence if ending else [], exit_code not in (0, Outcome.STOPPED.exit_code)
        is_the_result = not (self._is_quiet or state.steps.last or evidence)  # as of `echo hi`, which is no trainer
        is_the_only_clue = has_failed and not evidence and not (self._is_quiet and ending)
        output = [*state.output] if is_the_result or is_the_only_clue else []
        if is_cut := 0 < len(output) < state.output_lines:
            self._print(f"The last {len(output)} of the job's {state.output_lines} lines:", "dim")
        for node, line in output:
            self._print(printable(f"{node} | {line}" if node else line))
        for line in evidence:
            self._print(line)
        if has_failed or is_cut:
            self._print(f"The whole log is {whole_log}", "dim")

    def leave_the_panel(self) -> None:
        """Where no summary follows, what was only on the screen for the moment can be printed for good."""
        return

    @abstractmethod
    def _tell(self, news: News) -> None:
        """Called with the lock held."""

    @abstractmethod
    def _print(self, line: str, style: str = "") -> None: ...

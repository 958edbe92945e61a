"""How long the job has been silent, and how long it may be."""

import re
from collections.abc import Callable

from rlboot.util.lines import plain

DEFAULT_SECONDS = 2 * 3600
_TIMES_THE_LONGEST_SILENCE = 5
_LINE = re.compile(rb"[^\n]+")

# What Ray and its autoscaler print every so often, whether or not the job gets anywhere.
_CHATTER = re.compile(
    rb"\((?:autoscaler\b|raylet\b|(?:pid=)?gcs_server\b|pid=dashboard)"
    rb"|\[[0-9]{4}-[0-9-]+ [0-9:,]+ [DIWE] [0-9]+ [0-9]+\] "  # Ray's C++ log lines
    rb"|No available node types can fulfill|cannot be scheduled right now|Tip: use `ray status`"
    rb"|Failed to connect to GCS"
)


class Silence:
    def __init__(
        self, timeout: float | None, status_line: re.Pattern[bytes] | None, clock: Callable[[], float]
    ) -> None:
        """`status_line` matches what the trainer prints on a timer. That is progress only when its group changes."""
        self._timeout, self._status_line, self._clock = timeout, status_line, clock
        self._since = clock()
        self._longest = 0.0
        self._status: bytes | None = None

    @property
    def seconds(self) -> float:
        return self._clock() - self._since

    @property
    def allowed(self) -> float:
        return self._timeout or max(DEFAULT_SECONDS, _TIMES_THE_LONGEST_SILENCE * self._longest)

    def begin(self) -> None:
        self._since = self._clock()

    def end(self) -> None:
        self._longest, self._since = max(self._longest, self.seconds), self._clock()

    def hear(self, block: bytes) -> None:
        if any(self._is_progress(plain(line[0])) for line in _LINE.finditer(block)):
            self.end()

    def _is_progress(self, line: bytes) -> bool:
        if not line.strip() or _CHATTER.search(line):
            return False
        before = self._status
        status = self._status_line.search(line) if self._status_line else None
        self._status = status[1] if status else None
        return status is None or before not in (None, self._status)

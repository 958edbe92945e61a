"""Remove the exceptions that Python prints under "Exception ignored". They come from clean-up, and end no job."""

from rlboot.explain.tracebacks import EXCEPTION, process_of

_OPENING = b"Exception ignored "
_MOST_LINES = 200


class IgnoredExceptions:
    def __init__(self) -> None:
        self._open: dict[tuple[bytes, ...], bool] = {}  # for each process, whether its traceback has begun
        self._lines_left = 0

    def remove(self, block: bytes) -> bytes:
        if not self._open and _OPENING not in block:
            return block
        return b"".join(line for line in block.splitlines(keepends=True) if not self._is_ignored(line))

    def _is_ignored(self, line: bytes) -> bool:
        if _OPENING in line:
            self._open[process_of(line)], self._lines_left = False, _MOST_LINES
            return False
        self._lines_left -= 1
        if self._lines_left < 0:
            self._open.clear()
        if not self._open or (process := process_of(line)) not in self._open:
            return False
        has_begun = self._open.pop(process)
        if not has_begun and b"Traceback (most recent" not in line:
            return False
        is_last = has_begun and bool(EXCEPTION.search(line[:1000]))
        if not is_last:
            self._open[process] = True
        return is_last

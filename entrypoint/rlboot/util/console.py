"""stdout and stderr, written by threads, so that a reader who stops reading never holds up a heartbeat."""

import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

from rlboot.util.log_copy import LogCopy
from rlboot.util.redaction import redacted

_PIECE = 64 * 1024
_SECONDS_FOR_THE_COPY = 3


class Sink:
    copy: LogCopy | None = None  # one for all sinks

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._accepted = self._written = 0
        self.mid_line = False
        threading.Thread(target=self._write_for_ever, daemon=True).start()

    @property
    def backlog(self) -> int:
        return self._accepted - self._written

    def write(self, data: bytes) -> None:
        self._accepted += len(data)
        self.mid_line = not data.endswith(b"\n")
        self._queue.put(data)
        if self.copy:
            self.copy.write(data, self)

    def flush(self, patience: float) -> None:
        """Wait until all is written, or until the reader has taken nothing for `patience` seconds."""
        backlog, since = self.backlog, time.monotonic()
        while self.backlog and time.monotonic() - since < patience:
            time.sleep(0.005)
            if self.backlog < backlog:
                backlog, since = self.backlog, time.monotonic()

    def _write_for_ever(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the main thread's to handle
        while True:
            rest = memoryview(self._queue.get())
            while rest:
                try:
                    taken = os.write(self._fd, rest[:_PIECE])
                except BlockingIOError:
                    select.select([], [self._fd], [])
                    continue
                except OSError:  # the reader has gone, which is no reason to end the job
                    taken = len(rest)
                rest = rest[taken:]
                self._written += taken


@cache
def stdout() -> Sink:
    return Sink(1)


@cache
def stderr() -> Sink:
    """The same sink as stdout when both go to one place, so that lines keep their order."""
    with suppress(OSError):
        if os.path.sameopenfile(1, 2):
            return stdout()
    return Sink(2)


def say(message: str) -> None:
    stderr().write((("\n" if stderr().mid_line else "") + _labelled(message)).encode(errors="backslashreplace"))


def say_now(message: str) -> None:
    """From inside a trainer's process, which would exit without waiting for a sink's thread."""
    print(_labelled(message), end="", file=sys.stderr, flush=True)


def _labelled(message: str) -> str:
    return "".join(f"rlboot: {line}\n" for line in redacted(message).splitlines())


def copy_to(path: Path) -> None:
    Sink.copy = Sink.copy or LogCopy(path)


def warn_of_a_short_copy() -> None:
    if copy := Sink.copy:
        copy.flush(_SECONDS_FOR_THE_COPY)
        if copy.trouble:
            say(f"warning: {copy.path} lacks some of this node's output: {copy.trouble}. Check RLBOOT_LOG_DIR.")


def flush(patience: float) -> None:
    if Sink.copy:
        Sink.copy.flush(_SECONDS_FOR_THE_COPY)
    for sink in {stdout(), stderr()}:
        sink.flush(patience)

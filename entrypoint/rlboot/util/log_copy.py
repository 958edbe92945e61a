"""A copy of a node's output in a file. Whatever the disk does, it costs only the copy."""

import signal
import threading
import time
from pathlib import Path
from queue import SimpleQueue

_LARGEST_BACKLOG = 32 * 1024 * 1024


class LogCopy:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trouble: str | None = None  # why some of the output is missing
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._accepted = self._handled = self._dropped = 0
        self._open_line: object = None  # the source of a line that has not ended
        threading.Thread(target=self._write_for_ever, daemon=True).start()

    def write(self, data: bytes, source: object) -> None:
        if self._accepted - self._handled > _LARGEST_BACKLOG:
            self._dropped += len(data)
            self.trouble = "the disk was too slow"
            return
        if self._dropped:
            data = f"\nrlboot: {self._dropped} bytes are missing here: the disk was too slow\n".encode() + data
        elif self._open_line not in (None, source):
            data = b"\n" + data
        self._open_line, self._dropped = None if data.endswith(b"\n") else source, 0
        self._accepted += len(data)
        self._queue.put(data)

    def flush(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._handled < self._accepted and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write_for_ever(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the main thread's to handle
        while True:
            data = b"".join([self._queue.get(), *(self._queue.get() for _ in range(self._queue.qsize()))])
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("ab") as file:  # each time, since a network disk shows only what was closed
                    file.write(data)
            except OSError as error:
                self.trouble = error.strerror
            self._handled += len(data)
            time.sleep(0.05)

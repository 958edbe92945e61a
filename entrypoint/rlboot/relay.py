"""Pass the job's output on unchanged, and show it to a watcher."""

import asyncio
import os
from collections.abc import Callable

from rlboot.console import Sink
from rlboot.lines import LineBlocks

_CHUNK = 64 * 1024
_LARGEST_BACKLOG = 4 * 1024 * 1024
_CHUNKS_IN_A_PIPE = 16  # Linux lets a pipe grow to 1 MiB
_POLL_SECONDS = 0.02

Watcher = Callable[[bytes], None]


class Relay:
    """Give `inlet` to the job. While the sink's reader is behind, the job waits, as it would on a plain pipe."""

    def __init__(self, sink: Sink, watcher: Watcher) -> None:
        self._sink, self._watcher, self._lines = sink, watcher, LineBlocks()
        self._grew_a_line = False
        self._outlet, self.inlet = os.pipe()
        os.set_blocking(self._outlet, False)
        self._loop = asyncio.get_running_loop()
        self._pump()

    @property
    def _held_back(self) -> bool:
        return self._sink.backlog > _LARGEST_BACKLOG

    def is_busy(self) -> bool:
        """Whether the job is printing in a way that the watcher cannot see: held back, or dots on one line."""
        grew, self._grew_a_line = self._grew_a_line, False
        return grew or self._held_back

    def drain(self) -> None:
        """Take what is in the pipe now. There is no waiting for its end, which a stray child could hold open."""
        for _ in range(_CHUNKS_IN_A_PIPE):
            self._read()
        self._show(self._lines.finish())

    def _pump(self) -> None:
        if self._held_back:
            self._loop.remove_reader(self._outlet)
            self._loop.call_later(_POLL_SECONDS, self._pump)
        else:
            self._loop.add_reader(self._outlet, self._on_readable)

    def _on_readable(self) -> None:
        if not self._read():
            self._loop.remove_reader(self._outlet)
        elif self._held_back:
            self._pump()

    def _read(self) -> bool:
        """False at the end of the stream."""
        try:
            chunk = os.read(self._outlet, _CHUNK)
        except BlockingIOError:
            return True
        if chunk:
            self._sink.write(chunk)
            self._show(block := self._lines.feed(chunk))
            self._grew_a_line = not block
        return bool(chunk)

    def _show(self, block: bytes) -> None:
        if block:
            self._watcher(block)

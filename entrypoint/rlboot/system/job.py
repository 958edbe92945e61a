"""A child process whose output passes through rlboot unchanged, and is shown to a watcher."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence

from rlboot.specs.verdict import UsageError
from rlboot.system.processes import Processes
from rlboot.system.procfs import Process
from rlboot.util import console
from rlboot.util.console import Sink
from rlboot.util.lines import LineBlocks

_CHUNK = 64 * 1024
_LARGEST_BACKLOG = 4 * 1024 * 1024
_CHUNKS_IN_A_PIPE = 16  # Linux lets a pipe grow to 1 MiB
_POLL_SECONDS = 0.02

Watcher = Callable[[bytes], None]
# After the job's own exit, time for a `tee` to write its last lines.
_SECONDS_FOR_STRAGGLERS = 0.5


class _Relay:
    """Give `inlet` to the job. While the sink's reader is behind, the job waits, as it would on a plain pipe."""

    def __init__(self, sink: Sink, watcher: Watcher) -> None:
        self._sink, self._watcher, self._lines = sink, watcher, LineBlocks()
        self._grew_a_line = False
        self._retry: asyncio.TimerHandle | None = None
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

    def close(self) -> None:
        self.drain()
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._outlet)
        os.close(self._outlet)

    def _pump(self) -> None:
        if self._held_back:
            self._loop.remove_reader(self._outlet)
            self._retry = self._loop.call_later(_POLL_SECONDS, self._pump)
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


class JobProcess:
    """As a context manager, it closes its pipes."""

    def __init__(self, processes: Processes, command: Sequence[str], env: Mapping[str, str], watcher: Watcher) -> None:
        self._processes = processes
        relays = {sink: _Relay(sink, watcher) for sink in {console.stdout(), console.stderr()}}
        self._relays = list(relays.values())
        try:
            self._child = processes.spawn(command, env, relays[console.stdout()].inlet, relays[console.stderr()].inlet)
        except OSError as error:
            self.__exit__()
            raise UsageError(
                f"Could not start {command[0]}: {error.strerror}.", "Check its first line, and that it is executable."
            ) from error
        finally:
            for relay in self._relays:
                os.close(relay.inlet)
        self.pid = self._child.pid

    def __enter__(self) -> "JobProcess":
        return self

    def __exit__(self, *_error: object) -> None:
        for relay in self._relays:
            relay.close()

    async def exit_code(self) -> int:
        return await asyncio.shield(self._child.exit_code)

    async def last_output(self, seconds: float = _SECONDS_FOR_STRAGGLERS) -> None:
        """After its exit, show the watcher the rest."""
        await self._processes.until_gone(self.pid, seconds)
        for relay in self._relays:
            relay.drain()

    def roots(self) -> list[Process]:
        return self._processes.roots_of(self.pid)

    def is_making_noise(self) -> bool:
        return any([relay.is_busy() for relay in self._relays])  # noqa: C419 (asking resets each one)

"""The user's job, as a child process on the head."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence

from rlboot import console
from rlboot.processes import Processes, signal_groups
from rlboot.relay import Relay, Watcher
from rlboot.verdict import UsageError

# After the job's own exit, time for a `tee` to write its last lines.
_SECONDS_FOR_STRAGGLERS = 0.5


class Job:
    def __init__(self, processes: Processes, command: Sequence[str], env: Mapping[str, str], watcher: Watcher) -> None:
        self._processes = processes
        relays = {sink: Relay(sink, watcher) for sink in {console.stdout(), console.stderr()}}
        self._relays = list(relays.values())
        try:
            self._child = processes.spawn(command, env, relays[console.stdout()].inlet, relays[console.stderr()].inlet)
        except OSError as error:
            raise UsageError(
                f"Could not start {command[0]}: {error.strerror}.", "Check its first line, and that it may be run."
            ) from error
        finally:
            for relay in self._relays:
                os.close(relay.inlet)

    async def wait(self) -> int:
        """The job's exit code, once the watcher has seen its output."""
        exit_code = await asyncio.shield(self._child.exit_code)
        await self._processes.until_gone(self._child.pid, _SECONDS_FOR_STRAGGLERS)
        self._drain()
        return exit_code

    def is_making_noise(self) -> bool:
        return any([relay.is_busy() for relay in self._relays])  # noqa: C419 (asking resets each one)

    def forward(self, number: signal.Signals) -> None:
        signal_groups(self._processes.descendants(self._child.pid), number)

    async def end(self, first: signal.Signals, grace: float) -> None:
        await self._processes.end(self._child.pid, first, grace)
        self._drain()

    def _drain(self) -> None:
        for relay in self._relays:
            relay.drain()

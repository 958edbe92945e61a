"""rlboot as an init process: start children, reap orphans, and end processes in stages."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rlboot.system import procfs
from rlboot.system.procfs import Process, signal_groups
from rlboot.util.lines import plain
from rlboot.util.redaction import redacted

TIMED_OUT = 124  # as `timeout` has it
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_POLL_SECONDS = 0.02
_SECONDS_AFTER_KILL = 5  # a process stuck in a driver call cannot die, and must not hold the node
_OUTPUT_KEPT = 64 * 1024
_LINES_QUOTED = 15
_EXITS_KEPT = 4096

Cue = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Child:
    """It leads a session of its own, whose id is `pid`."""

    pid: int
    exit_code: "asyncio.Future[int]"


@dataclass(frozen=True)
class Finished:
    pid: int
    exit_code: int
    output: str


@dataclass(frozen=True)
class Reaped:
    process: Process
    exit_code: int
    time: float


class Processes:
    def __init__(self) -> None:
        self.reaped: deque[Reaped] = deque(maxlen=_EXITS_KEPT)  # a script's orphans can end before anyone asks
        self._sessions: set[int] = set()
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._started: dict[int, subprocess.Popen[bytes]] = {}
        # A shell that execs rlboot leaves it its background children, which are not ours to end.
        self._spared = {process.pid for process in procfs.living() if process.parent == os.getpid()}
        # Orphans come to PID 1. Ask for the same under a launcher that keeps PID 1 for itself.
        with suppress(AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def spawn(
        self, command: Sequence[str], env: Mapping[str, str], stdout: int, stderr: int, stdin: int | None = None
    ) -> Child:
        child = subprocess.Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True)
        self._started[child.pid] = child
        self._sessions.add(child.pid)
        return Child(child.pid, self.exit_of(child.pid))

    async def run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, cue: Cue | None = None
    ) -> Finished:
        """Run a helper, and keep the end of its output. One that runs out of time is killed, and gets TIMED_OUT.

        With a cue, the helper can do its imports, and then wait for a line on stdin. Its time starts with that line.
        """
        # A file, not a pipe, because daemons that the helper leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as log:
            ours, its = socket.socketpair()
            with ours, its:
                child = self.spawn(command, env, log.fileno(), log.fileno(), its.fileno())
                if cue:
                    await cue()
                    ours.send(b"\n")
            await asyncio.wait([child.exit_code], timeout=timeout)
            if not child.exit_code.done():
                signal_groups(self.descendants(child.pid), signal.SIGKILL)
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
            exit_code = child.exit_code.result() if child.exit_code.done() else TIMED_OUT
            return Finished(child.pid, exit_code, plain(log.read()).decode(errors="replace").strip())

    def exit_of(self, pid: int) -> "asyncio.Future[int]":
        """The exit code of a child or of an adopted orphan; 128+N if signal N kills it."""
        return self._exits.setdefault(pid, asyncio.get_running_loop().create_future())

    def descendants(self, session: int | None = None) -> list[Process]:
        """All living processes below rlboot, or only those in one child's session."""
        found = procfs.trees(self._children(everything := procfs.living()), everything)
        return [process for process in found if session in (None, process.session)]

    def roots_of(self, session: int) -> list[Process]:
        """One child and its orphans. Any that began a session of its own, as under `setsid`, is taken to be one."""
        others = self._sessions - {session}
        return [process for process in self._children(procfs.living()) if process.session not in others]

    def spare(self, pid: int) -> None:
        """Leave that child out of `descendants`, and so out of `end`."""
        self._spared.add(pid)

    def claim_orphans(self) -> None:
        """Take all that is running now as rlboot's own, so that `roots_of` gives none of it to a later child."""
        self._sessions.update(process.session for process in self.descendants())

    async def end(self, session: int | None, first: signal.Signals, grace: float) -> None:
        """Signal a session (or all descendants), wait up to `grace` seconds, then kill what is left."""
        signal_groups(self.descendants(session), first)
        await self.until_gone(session, grace)
        await self.until_gone(session, _SECONDS_AFTER_KILL, lambda left: signal_groups(left, signal.SIGKILL))

    async def until_gone(
        self, session: int | None, seconds: float, meanwhile: Callable[[list[Process]], None] = lambda _left: None
    ) -> None:
        deadline = time.monotonic() + seconds
        while (left := self.descendants(session)) and time.monotonic() < deadline:
            meanwhile(left)
            await asyncio.sleep(_POLL_SECONDS)

    def _children(self, among: Iterable[Process]) -> list[Process]:
        return [process for process in among if process.parent == os.getpid() and process.pid not in self._spared]

    def reap(self) -> None:
        """SIGCHLD calls this. So may whoever needs `reaped` to be up to date."""
        now = time.time()
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                pid, process = ended.si_pid, procfs.read(ended.si_pid)
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                if child := self._started.pop(pid, None):
                    child.returncode = code  # or subprocess would wait for this pid again
                if process:
                    self.reaped.append(Reaped(process, shell_exit_code(code), now))
                if (waiter := self._exits.pop(pid, None)) and not waiter.done():
                    waiter.set_result(shell_exit_code(code))


def end_with_the_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def shell_exit_code(returncode: int) -> int:
    """128+N for signal N, where Python says -N."""
    return returncode if returncode >= 0 else 128 - returncode


def describe_exit(returncode: int) -> str:
    code = shell_exit_code(returncode)
    if code - 128 in set(signal.Signals):
        return f"was killed by {signal.Signals(code - 128).name}"
    return f"exited with code {code}"


def last_lines(output: str) -> str:
    return "\n".join(redacted(line)[:300] for line in output.splitlines()[-_LINES_QUOTED:])

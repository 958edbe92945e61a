"""Run subprocesses."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlbake.errors import RlbakeError

_LINES_KEPT = 30
_SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Finished:
    exit_code: int
    tail: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def require(program: str, fix: str) -> str:
    if found := shutil.which(program):
        return found
    raise RlbakeError(f"The {program} program is not on PATH.", fix)


def call(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    on_line: Callable[[str], None] | None = None,
) -> Finished:
    """Run a command until it exits, with `env` added to the environment, and keep the last lines of its output."""
    try:
        with tempfile.TemporaryFile() as given:  # it has no name, and unlike a pipe it never fills
            given.write(stdin.encode())
            given.seek(0)
            child = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
    except OSError as error:
        raise RlbakeError(f"Could not start {command[0]}: {error.strerror}.", "Install it, then try again.") from error
    tail: deque[str] = deque(maxlen=_LINES_KEPT)
    with child:
        try:
            for line in child.stdout or ():
                tail.append(line.rstrip())
                if on_line:
                    on_line(tail[-1])
        except BaseException:
            child.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_STOP)
            child.kill()
            raise
    return Finished(child.returncode, "\n".join(tail))

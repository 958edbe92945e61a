"""The one way in which rlbake starts a program."""

import os
import signal
import subprocess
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
    ok: bool
    tail: str


def call(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Finished:
    """Run a command to its end, with `env` added to ours, and keep the last lines of its output."""
    try:
        child = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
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
    return Finished(child.returncode == 0, "\n".join(tail))

"""Results go to stdout, and everything else to stderr. Text is never read as rich's markup."""

import os
from typing import IO, Any

from rich.console import Console
from rich.text import Text

from rlboot.util.redaction import redacted


def discard_output(stream: IO[str]) -> None:
    """Redirect a stream to /dev/null. Python's last flush would otherwise fail, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Stderr(Console):
    """A broken pipe, as when Ctrl-C also ends a `| tee`, must not stop rlbake from saving a job's files."""

    def on_broken_pipe(self) -> None:
        discard_output(self.file)

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*(redacted(each) if isinstance(each, str) else each for each in objects), **options)
        except OSError:  # a terminal that has closed
            self.on_broken_pipe()


out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Stderr(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(message: str, style: str = "") -> None:
    err.print(Text.assemble(("rlbake: ", "bold"), (redacted(message), style)))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))

"""Follow a node's output: unchanged to its log file, and to a view or, after the node's name, the terminal."""

import os
import re
import sys
import threading
from pathlib import Path
from typing import TextIO

import click
from docker.models.containers import Container

from rlbake.console import discard_output, say
from rlbake.view import View

_COLOURS = ("cyan", "magenta", "yellow", "blue", "green")
_MAX_LINE_LENGTH = 1024 * 1024
_VERDICT = re.compile(rb"rlboot: [a-z-]+ \(exit \d+")
_terminal = threading.Lock()


class Follower(threading.Thread):
    """Make it before the container starts, so that no output is missed. It ends when the container does."""

    def __init__(
        self, container: Container, name: str, rank: int, log: Path, *, quiet: bool = False, view: View | None = None
    ) -> None:
        super().__init__(daemon=True)
        self._node, self._quiet, self._view = name, quiet, view
        self._frames = container.attach(stream=True, demux=True)
        self._log = log.open("ab", buffering=0)
        self.has_a_verdict = False
        self._label, self._colour = f"{name} | ", _COLOURS[rank % len(_COLOURS)]
        self.start()

    def run(self) -> None:
        unfinished = {sys.stdout: b"", sys.stderr: b""}
        with self._log:
            for frame in self._frames:
                for stream, data in zip((sys.stdout, sys.stderr), frame, strict=True):
                    if data:
                        lines, newline, rest = (unfinished[stream] + data).rpartition(b"\n")
                        # A progress bar redraws itself after a CR, and may never end its line.
                        cut = len(rest) if len(rest) > _MAX_LINE_LENGTH else rest.rfind(b"\r", 0, -1) + 1
                        unfinished[stream] = rest[cut:]
                        self._emit(stream, lines + newline + rest[:cut])
            for stream, rest in unfinished.items():
                self._emit(stream, rest)

    def _emit(self, stream: TextIO, data: bytes) -> None:
        if not data:
            return
        self.has_a_verdict |= stream is sys.stderr and bool(_VERDICT.search(data))
        try:
            self._log.write(data)
        except OSError as error:  # the node must still be read, or its job would block
            say(f"Stopped writing {self._log.name}: {error.strerror}.", "red")
            self._log = Path(os.devnull).open("wb", buffering=0)  # noqa: SIM115
        if self._view:
            self._view.read(self._node, data.decode(errors="replace"))
        elif not self._quiet:
            self._print(stream, data)

    def _print(self, stream: TextIO, data: bytes) -> None:
        label = (click.style(self._label, fg=self._colour) if stream.isatty() else self._label).encode()
        with _terminal:
            try:
                stream.buffer.write(b"".join(label + line + b"\n" for line in data.splitlines()))
                stream.buffer.flush()
            except OSError:  # `| head` has exited, but the job and its log continue
                discard_output(stream)

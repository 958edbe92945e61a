"""A panel that redraws itself. Warnings are printed above it, where they stay."""

import threading
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rlbake.view.base import View
from rlbake.view.panel import panel
from rlbake.view.state import News

_SECONDS_BETWEEN_FRAMES = 0.25


class LiveView(View):
    """Only its own thread draws, so neither a flood of lines nor a slow terminal holds up the job."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console, self._warnings, self._has_ended = console, list[str](), threading.Event()
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def __enter__(self) -> Self:
        self._painter.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._has_ended.set()
        self._painter.join()

    def leave_the_panel(self) -> None:
        if self.state.steps.last:
            self._console.print(panel(self.state, *self._console.size, is_final=True))

    def _paint(self) -> None:
        with suppress(OSError), self._live:  # the terminal may close, and the job's files must still be collected
            while not self._has_ended.wait(_SECONDS_BETWEEN_FRAMES):
                self._draw()
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            warnings, self._warnings = self._warnings, []
            frame = panel(self.state, self._console.width, self._console.height - 1)
        frame.append("\n")  # the cursor waits on an empty line, where the echo of Ctrl-C cannot wrap
        if warnings:
            self._print("\n".join(warnings), "yellow")
        self._live.update(frame, refresh=True)

    def _tell(self, news: News) -> None:
        if news.is_a_warning:
            self._warnings.append(news.text)

    def _print(self, line: str, style: str = "") -> None:
        self._console.print(Text(line, style))

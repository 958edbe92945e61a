"""A line for each phase, step and warning: for --quiet, and for a terminal that cannot redraw."""

from typing import TextIO

import click

from rlbake.console import discard_output
from rlbake.text import time_left
from rlbake.view.base import View
from rlbake.view.state import News


class PlainView(View):
    def __init__(self, stream: TextIO, *, is_quiet: bool) -> None:
        super().__init__(is_quiet=is_quiet)
        self._stream = stream

    def _tell(self, news: News) -> None:
        is_a_current_step = self.state.is_current and news.text == str(self.state.steps.last)
        left = self.state.steps.seconds_left if is_a_current_step else None
        self._print(news.text if left is None else f"{news.text}, {time_left(left)}")

    def _print(self, line: str, style: str = "") -> None:
        encoding = self._stream.encoding or "utf-8"
        try:
            click.echo(line.encode(encoding, "replace").decode(encoding), self._stream)
        except OSError:  # `| head` has exited, but the job and its log continue
            discard_output(self._stream)

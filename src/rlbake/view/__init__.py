"""A running job, in brief. `JobState` reads the nodes' logs, and a `View` shows it: live, or as plain lines."""

import sys
from enum import Enum, auto
from typing import TextIO

from rlbake.console import err
from rlbake.view.base import View
from rlbake.view.live import LiveView
from rlbake.view.plain import PlainView

__all__ = ["Detail", "View", "choose"]


class Detail(Enum):
    QUIET = auto()
    USUAL = auto()
    VERBOSE = auto()


def choose(detail: Detail, stream: TextIO) -> View | None:
    """None if the log itself is to be shown. `stream` is where that would go."""
    if detail is Detail.QUIET:
        return PlainView(stream, is_quiet=True)
    if detail is Detail.VERBOSE or not (sys.stdout.isatty() and sys.stderr.isatty()):
        return None
    return LiveView(err) if err.is_terminal and not err.is_dumb_terminal else PlainView(stream, is_quiet=False)

"""Text for a terminal: the job's own made safe, and times no more exact than they are known."""

import re

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Without anything that would colour the screen, move the cursor or set the window's title."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours / 24:.0f} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def time_left(seconds: float) -> str:
    return f"about {roughly(max(1, seconds))} left"

"""Results go to stdout, and everything else to stderr. Text is never read as rich's markup."""

from rich.console import Console
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def say(message: str, style: str = "") -> None:
    err.print(Text.assemble(("rlbake: ", "bold"), (message, style)))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))

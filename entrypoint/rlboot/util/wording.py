"""Small pieces of English for messages."""

from collections.abc import Sequence

from rlboot.util.redaction import redacted


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listing(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def node_label(rank: int, name: str | None) -> str:
    return f"node {rank} ({name})" if name else f"node {rank}"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def gist(error: BaseException) -> str:
    """The end of its message, without the traceback that Ray wraps around it."""
    return redacted(str(getattr(error, "cause", error))).strip().rstrip(".")[-300:] or type(error).__name__

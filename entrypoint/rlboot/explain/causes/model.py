"""What a cause is, and how a log shows it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sign:
    """A phrase in a log that points to a cause. Matching ignores case."""

    phrase: str  # plain text
    near: str = ""  # a pattern that its line must match too
    unless: str = ""  # a pattern that its line must not match
    log_has: tuple[str, ...] = ()  # at least one of these phrases must appear in the log
    log_lacks: tuple[str, ...] = ()  # none of these phrases may appear in the log
    must_be_raised: bool = False  # ignore it in a warning, since programs also catch and log this error
    is_weak: bool = False  # often only a symptom, so any strong sign wins over it
    quotes_exception: bool = False  # it opens a traceback, whose last line is the better evidence


@dataclass(frozen=True)
class Cause:
    id: str
    summary: str
    fix: str
    signs: tuple[Sign, ...]
    is_survivable: bool  # a job can recover from it, so it is discounted once a training step follows
    kills_nodes: bool  # it can take a whole node down, so it explains the loss of one


def cause(
    cause_id: str, summary: str, fix: str, *signs: Sign | str, is_survivable: bool = False, kills_nodes: bool = False
) -> Cause:
    as_signs = tuple(Sign(sign) if isinstance(sign, str) else sign for sign in signs)
    return Cause(cause_id, summary, fix, as_signs, is_survivable, kills_nodes)

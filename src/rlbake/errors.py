"""Failures that a user can act on. `cli.main` prints them without a traceback."""

import difflib
from collections.abc import Iterable

from rlbake.console import err, say
from rlboot.specs.verdict import Outcome


class RlbakeError(Exception):
    """Something went wrong: `cause` says what, and `fix` what to do about it."""

    exit_code = 1

    def __init__(self, cause: str, fix: str, *, details: str = "") -> None:
        super().__init__(f"{cause} {fix}")
        self.cause = cause
        self.fix = fix
        self.details = details


class BadInputError(RlbakeError):
    """A flag, a name or a file that the user gave is wrong."""

    exit_code = Outcome.BAD_USAGE.exit_code


class RefusedError(RlbakeError):
    """The job could not have worked."""

    exit_code = Outcome.REFUSED.exit_code


def show(error: RlbakeError) -> None:
    if error.details:
        err.print(error.details)
    say(error.cause, "red")
    say(error.fix)


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A suggestion with a trailing space, or an empty string."""
    return "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(given[:80].lower(), [*known], n=1))

"""What a check finds, and the refusal that problems in a trainer's settings make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlboot.specs.verdict import Outcome, Verdict
from rlboot.util.wording import count

PROBLEM, WARNING, NOT_CHECKED, DEFAULT, REHEARSAL = "problem", "warning", "not checked", "default", "rehearsal"
SUPPORT = "support"  # what rlboot does with another version of the trainer
ESTIMATE = "estimate"  # a table of GPU memory
NOT_REHEARSED = "not rehearsed"  # its message names one thing, for the verdict's list
CHECK_S3 = "Check the bucket, the network, and that the job may list, get, put and delete objects there."


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    fix: str = ""
    cause: str | None = None
    check: str = ""  # its name in RLBOOT_SKIP

    def waived(self) -> "Finding":
        """As a warning, if it was a problem."""
        return replace(self, kind=WARNING) if self.kind == PROBLEM else self

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}" + (f"\n    {self.fix}" if self.fix else "")


def problem(message: str, fix: str, cause: str | None = None, *, is_certain: bool = True) -> Finding:
    return Finding(PROBLEM if is_certain else WARNING, message, fix, cause)


def warning(message: str, fix: str = "") -> Finding:
    return Finding(WARNING, message, fix)


def refusal(findings: Sequence[Finding]) -> Verdict | None:
    if not (problems := [finding for finding in findings if finding.kind == PROBLEM]):
        return None
    names = ",".join(dict.fromkeys(each.check for each in problems))
    listed = "".join(f"\n{each.message} {each.fix}" for each in problems)
    return Outcome.REFUSED.because(
        f"The trainer's settings have {count(len(problems), 'problem')}.{listed}",
        f"(RLBOOT_SKIP={names} overrides this.)" if names else "",
        cause=next((each.cause for each in problems if each.cause), None),
    )


def nearest(key: str, value: int, works: Callable[[int], bool], most: int) -> str:
    """A sentence that offers the nearest values that work, below and above, or nothing if none up to `most` does."""
    below, above = range(min(value - 1, most), 0, -1), range(value + 1, most + 1)
    found = [str(choice) for side in (below, above) if (choice := next(filter(works, side), None))]
    return f"Set {key} to {' or '.join(found)}." if found else ""


def clash(folder: Path, *, is_rehearsal: bool) -> str:
    theirs, ours = ("a real run", "a rehearsal") if is_rehearsal else ("a rehearsal", "a real run")
    return f"{folder} has the checkpoints of {theirs}, and this is {ours}."

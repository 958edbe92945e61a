"""What a scheduler is: it turns a job into a plan, submits that, and then knows the job by its handle."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote

from rlbake.errors import RlbakeError
from rlboot.specs.verdict import Outcome

Document = dict[str, Any]
Advance = Callable[[int], None]  # takes the bytes that have just been fetched

_VERDICT = re.compile(r"rlboot: ([a-z-]+) \(exit (\d{1,3})(?:, ([a-z-]+))?\): (.*)")


class LostSightError(RlbakeError):
    """The job's state is not known. The job itself may be well."""

    exit_code = 76


class UnknownJobError(LostSightError):
    """The scheduler answers, and has no such job. Asking again will not help."""


@dataclass(frozen=True)
class Handle:
    """As text, SCHEDULER://PART/PART. Each scheduler has its own parts, which are all that it needs to find the job."""

    scheduler: str
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Handle":
        scheduler, _, rest = text.strip().partition("://")
        return cls(scheduler.lower(), tuple(map(unquote, rest.rstrip("/").split("/"))))

    def __str__(self) -> str:
        return f"{self.scheduler}://{'/'.join(quote(part, safe=':@') for part in self.parts)}"


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Status:
    state: State
    reason: str = ""
    exit_code: int | None = None  # once the job has ended
    cause: str | None = None  # rlboot's name for why it failed

    @classmethod
    def ended(cls, exit_code: int, reason: str = "", log: str = "") -> "Status":
        """rlboot's verdict, if the end of the log has it, says more than the scheduler's own reason."""
        state = {0: State.SUCCEEDED, Outcome.STOPPED.exit_code: State.STOPPED}.get(exit_code, State.FAILED)
        verdict = cls.in_log(log)
        return verdict if verdict and verdict.exit_code == exit_code else cls(state, reason, exit_code)

    @classmethod
    def in_log(cls, log: str) -> "Status | None":
        if not (verdicts := _VERDICT.findall(log)):
            return None
        _outcome, exit_code, cause, sentence = verdicts[-1]
        return replace(cls.ended(int(exit_code), sentence.strip()), cause=cause or None)

    def __str__(self) -> str:
        about = "" if self.exit_code is None else f" (exit {self.exit_code}{f', {self.cause}' if self.cause else ''})"
        return f"{self.state}{about}{f': {self.reason}' if self.reason else ''}"


class Plan(Protocol):
    """A job, as it will be sent."""

    @property
    def document(self) -> Document:
        """The request or manifest. The two methods get it back with any --patch merged in."""

    def text(self, document: Document) -> str:
        """For --dry-run, with no secret."""

    def submit(self, document: Document) -> tuple[Handle, str]:
        """Returns the job's handle, and its name or id in the scheduler's own tools."""


class Scheduler(Protocol):
    """One job that was submitted. It is made from the parts of a handle, and raises RlbakeError if it cannot ask."""

    seconds_between_looks: float = 2
    log_lag: float = 0  # how long after the job's end its last lines may arrive

    def status(self) -> Status: ...

    def new_lines(self) -> Iterator[tuple[str, str]]:
        """Those since the last call, each with its node's name if the scheduler knows it."""

    def stop(self) -> None:
        """Ask the job to stop, in a way that leaves it time to save."""

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        """Copy the job's files into `out`, laid out as `rlbake run` leaves them."""

    def folder(self) -> Path | None:
        """Where the job itself writes them, if that is on this machine."""
        return None

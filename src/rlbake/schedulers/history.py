"""The jobs that were started from this machine: one JSON line for each, and another when it is seen to have ended."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from rlbake.console import say
from rlbake.schedulers.base import Handle, Status


@dataclass(frozen=True)
class Entry:
    job: str
    name: str
    submitted: str
    state: str | None = None  # with the two below, kept once the job has ended, since schedulers forget
    exit_code: int | None = None
    reason: str = ""

    def with_status(self, status: Status) -> "Entry":
        return replace(self, state=status.state, exit_code=status.exit_code, reason=status.reason)


def add(handle: Handle, name: str) -> None:
    _append(Entry(str(handle), name, datetime.now(UTC).isoformat(timespec="seconds")))


def note(handle: Handle, status: Status) -> None:
    for entry in entries() if status.exit_code is not None else ():
        if entry.job == str(handle) and entry != entry.with_status(status):
            _append(entry.with_status(status))


def ending_of(handle: Handle) -> Status | None:
    endings = [entry for entry in entries() if entry.job == str(handle)]
    return next((Status.ended(each.exit_code, each.reason) for each in endings if each.exit_code is not None), None)


def entries() -> list[Entry]:
    """The oldest first."""
    found = {}
    with suppress(OSError):
        for line in _file().read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                entry = Entry(**json.loads(line))
                found[entry.job] = entry
    return sorted(found.values(), key=lambda entry: entry.submitted)


def handle_of(given: str) -> Handle:
    """A job's name stands for the last job of that name."""
    named = [entry.job for entry in entries() if entry.name == given.strip()]
    return Handle.parse(named[-1] if named else given)


def _file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rlbake/jobs.jsonl"


def _append(entry: Entry) -> None:
    try:
        _file().parent.mkdir(parents=True, exist_ok=True)
        with _file().open("a", encoding="utf-8") as lines:
            lines.write(json.dumps(asdict(entry)) + "\n")
    except OSError as error:
        say(f"warning: could not write {_file()} ({error.strerror}), so `rlbake jobs` may not list this job.", "yellow")

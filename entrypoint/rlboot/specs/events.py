"""events.jsonl: what a trainer tells rlboot. There is one file for each attempt and node, and one line for each event.

    {"version": 1, "event": "saved", "step": 20, "folder": "/opt/ml/checkpoints/global_step_20"}

A reader skips the events and keys that it does not know, so only a change of meaning needs a new version.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rlboot.specs.findings import Finding
from rlboot.specs.metrics import Logged, Sample
from rlboot.util.console import say_now
from rlboot.util.records import decode

VERSION = 1
VARIABLE = "RLBOOT_EVENTS"  # names the file. Where it is set, a trainer starts by way of the launcher.
LOGGED = "logged.jsonl"  # beside that file. It has the bulky events, so that readers of the others are spared them.
NOTICE = "notice"  # also beside it. rlboot makes it on every node when the job is to save and stop.
HEARTBEAT = "uploading"  # also beside it. The uploader touches it whenever it gets on.
SECONDS_BETWEEN_HEARTBEATS = 30  # at most, or the upload is stuck


@dataclass(frozen=True)
class Started:
    pid: int  # the launcher's, whose child the trainer is


@dataclass(frozen=True)
class Checked:
    findings: tuple[Finding, ...] = ()
    is_checked: bool = True
    reports_saves: bool = False  # if so, a trainer that has sent no `saved` has no checkpoint
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Noted:
    """Something that `check` should tell of a command other than a trainer."""

    finding: Finding


@dataclass(frozen=True)
class Logging:
    """This trainer sends all that it logs, so its console is not read for that."""

    total_steps: int | None = None
    response_limit: int | None = None  # in tokens
    scales_loss: bool = False  # as fp16 needs


@dataclass(frozen=True)
class Saved:
    """A checkpoint is complete: one that was just written, or the one that training resumes from."""

    step: int
    folder: str


@dataclass(frozen=True)
class Listening:
    """Training has begun, and will answer a notice with `Halted`."""

    is_on: bool = True
    saves_at_once: bool = False  # and not only at the step's end


@dataclass(frozen=True)
class Halted:
    """The trainer has saved what it could, and waits to be ended."""

    error: str = ""


@dataclass(frozen=True)
class Part:
    """One node's share of a checkpoint."""

    save: str  # the same on all nodes, and new for each save
    number: int
    of: int
    keep: int = 0  # how many checkpoints stay in S3. 0 is all.
    owner: str = ""  # for whoever resumes: which run saved it


@dataclass(frozen=True)
class Upload:
    """Files for this node's uploader, which gives up whatever it has not finished."""

    folder: str
    files: tuple[str, ...]
    prefix: str  # below RLBOOT_CHECKPOINT_URI
    part: Part | None = None


@dataclass(frozen=True)
class Uploaded:
    """How a try ended. After an error, the uploader tries again."""

    upload: int  # counted from 1
    error: str = ""


@dataclass(frozen=True)
class Exported:
    folder: str
    step: int | None = None


@dataclass(frozen=True)
class NotExported:
    reason: str  # ends the sentence "No model was exported: "
    fix: str = ""
    evidence: str = ""
    was_due: bool = False  # if so, the job has failed


@dataclass(frozen=True)
class Exited:
    pid: int
    exit_code: int
    time: float
    surely_trains: bool = True  # a Hydra main on the same settings may only prepare or sum up


@dataclass(frozen=True)
class Scratch:
    """A file or folder on this node, for rlboot to remove when the attempt ends."""

    path: str


Event = (Started | Checked | Noted | Exported | NotExported | Exited | Scratch) | (
    Logging | Logged | Sample | Saved | Listening | Halted | Upload | Uploaded
)
_KINDS: dict[str, type[Event]] = {
    "started": Started,
    "findings": Checked,
    "note": Noted,
    "logging": Logging,
    "logged": Logged,
    "sample": Sample,
    "saved": Saved,
    "listening": Listening,
    "halted": Halted,
    "upload": Upload,
    "uploaded": Uploaded,
    "exported": Exported,
    "not-exported": NotExported,
    "exited": Exited,
    "scratch": Scratch,
}


def has_notice() -> bool:
    return VARIABLE in os.environ and Path(os.environ[VARIABLE]).with_name(NOTICE).exists()


def emit(event: Event, path: Path | str | None = None) -> None:
    """Tell this node's rlboot, if it has one. Failing to is no reason to end a trainer."""
    if not (path := path or os.environ.get(VARIABLE)):
        return
    name = next(name for name, kind in _KINDS.items() if isinstance(event, kind))
    path = Path(path).with_name(LOGGED) if isinstance(event, Logged | Sample) else Path(path)
    try:
        with path.open("ab", buffering=0) as file:  # one write, so that several processes' lines do not mix
            file.write(f"{json.dumps({'version': VERSION, 'event': name, **asdict(event)})}\n".encode())
    except OSError as error:
        say_now(f"warning: could not write to {path}: {error.strerror}. The verdict may be incomplete.")


class Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_events(self) -> Iterator[Event]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in (line for line in file if line.endswith(b"\n")):
                self._offset += len(line)
                with suppress(ValueError, LookupError, TypeError):
                    if (fields := json.loads(line))["version"] == VERSION:
                        yield decode(_KINDS[fields["event"]], fields)


class History:
    """What the events so far add up to. A job may start several trainers, in turn or side by side."""

    def __init__(self, path: Path, saved: Saved | None = None) -> None:
        self.path, self._reader = path, Reader(path)
        self.running: set[int] = set()  # launchers that have started, and have not said that they exited
        self.last_started: int | None = None
        self.exits: list[Exited] = []
        self.checks: list[Checked] = []  # one for each trainer
        self.notes: list[Finding] = []
        self.logging: Logging | None = None
        self.saved = saved
        self.is_listening = self.saves_at_once = self.has_begun_training = False
        self.halted: Halted | None = None
        self.uploads: list[Upload] = []
        self.uploaded = Uploaded(0)
        self.model: Exported | None = None
        self.no_model: NotExported | None = None
        self.scratch: list[Path] = []

    @property
    def checked(self) -> Checked | None:
        return self.checks[-1] if self.checks else None

    @property
    def has_uploaded_all(self) -> bool:
        return self.uploaded == Uploaded(len(self.uploads))

    def refresh(self) -> "History":
        for event in self._reader.new_events():
            self._add(event)
        return self

    def _add(self, event: Event) -> None:
        match event:
            case Started():
                self.running.add(event.pid)
                self.last_started, self.logging = event.pid, None
            case Checked():
                self.checks.append(event)
            case Noted():
                self.notes.append(event.finding)
            case Logging():
                self.logging = event
            case Saved():
                self.saved = event
            case Listening():
                self.is_listening, self.saves_at_once = event.is_on, event.saves_at_once
                self.has_begun_training |= event.is_on
            case Halted():
                self.halted = event
            case Upload():
                self.uploads.append(event)
            case Uploaded():
                self.uploaded = event
            case Exported():
                self.model, self.no_model = event, None
            case NotExported() if event.was_due or not self.no_model:
                self.no_model = event
            case Exited():
                self.running.discard(event.pid)
                self.exits.append(event)
                self.is_listening = False
            case Scratch():
                self.scratch.append(Path(event.path))

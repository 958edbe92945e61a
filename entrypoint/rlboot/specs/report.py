"""report.json: how the job ended, and where the time went."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Verdict
from rlboot.util.console import say
from rlboot.util.files import save_or_warn

SCHEMA = 1
FILE = "report.json"


@dataclass(frozen=True)
class Step:
    step: int
    reward: float | None  # None for NaN and infinity, which JSON cannot hold


@dataclass(frozen=True)
class AttemptRecord:
    nodes: int | None
    outcome: str
    cause: str | None
    first_step: int | None
    last_step: int | None
    seconds: float
    kept_seconds: float  # in steps that were not lost afterwards


@dataclass(frozen=True)
class Alarm:
    id: str
    message: str  # what was seen, its likely cause, and the fix

    def __str__(self) -> str:
        return f"{self.id}: {self.message}"


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    platform: str | None = None
    nodes: int | None = None
    rehearsal: bool = False
    members: tuple[Facts, ...] = ()
    phases: dict[str, float] = field(default_factory=dict)
    swallowed_errors: int = 0
    metrics: tuple[Step, ...] = ()
    model: str | None = None
    saved_step: int | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    goodput: float | None = None  # the share of the time that went to steps that were kept
    command: tuple[str, ...] = ()
    started: str | None = None  # in ISO 8601
    settings: dict[str, str] = field(default_factory=dict)  # those that the trainer was given, over its own defaults
    warnings: tuple[Alarm, ...] = ()

    def as_json(self) -> str:
        fields = asdict(self)
        return json.dumps({"schema": SCHEMA, **fields.pop("verdict"), **fields}, indent=2)

    def write(self, folder: Path, name: str = FILE) -> bool:
        return save_or_warn(folder / name, self.as_json() + "\n")


def set_aside(folder: Path) -> None:
    """Before a node that ran no job writes its report: one of a job that did run is worth more, so it is kept."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if "job" in json.loads((folder / FILE).read_bytes())["phases"]:
            (folder / FILE).replace(folder / "report-earlier.json")


class Phases:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        say(f"phase: {name}")
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] = round(time.monotonic() - started, 3)

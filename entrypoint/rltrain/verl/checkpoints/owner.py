"""A note in a folder of checkpoints, which says whose they are."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rlboot.specs.findings import Finding, clash, problem
from rlboot.util.files import save
from rlboot.util.records import decode
from rltrain.verl.checkpoints import disk, steps
from rltrain.verl.job import Job
from rltrain.verl.nodes import Nodes
from rltrain.verl.spelling import FOLDER

_FILE = ".rlboot.json"
_DATE = re.compile(r"\d{4,}([-_:.T]?\d{2,})+")


@dataclass(frozen=True)
class Owner:
    experiment: str
    is_rehearsal: bool

    @classmethod
    def of(cls, job: Job) -> "Owner":
        return cls(
            f"{job.config['trainer.project_name']}/{job.config['trainer.experiment_name']}", job.place.is_rehearsal
        )

    def is_same_experiment(self, other: "Owner") -> bool:
        """Scripts put the date in the name, and a restart must still resume."""
        return _DATE.sub("", self.experiment) == _DATE.sub("", other.experiment)

    def claim(self, folder: Path) -> None:
        save(folder / _FILE, json.dumps(asdict(self)))


def find(nodes: Nodes, folder: Path) -> Owner | None:
    """None if the folder has no checkpoints, or they were saved without rlboot."""
    return next(filter(None, nodes.each(_read, folder).values()), None)


def _read(folder: Path) -> Owner | None:
    with suppress(OSError, ValueError):
        return decode(Owner, json.loads((folder / _FILE).read_text())) if disk.steps(folder) else None
    return None


def refuse_a_clash(job: Job) -> Iterator[Finding]:
    """A rehearsal and a real run must not build on each other's checkpoints, nor move them."""
    resumes, is_rehearsal = job.config["trainer.resume_mode"] == "auto", job.place.is_rehearsal
    if not ((nodes := job.place.nodes) and job.is_fsdp and (folder := job.checkpoints) and (job.saves or resumes)):
        return
    if theirs := find(nodes, folder):
        is_a_clash = theirs.is_rehearsal != is_rehearsal
    else:
        is_a_clash = is_rehearsal and not resumes and bool(steps.numbers(nodes, folder))
    if is_a_clash:
        yield problem(clash(folder, is_rehearsal=is_rehearsal), f"Give {FOLDER} another folder.")

""".rlboot.json in a checkpoint folder: which run saves there, and what rlboot last saw in this node's tracker."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rlboot.specs.findings import Finding, clash, problem
from rlboot.util.files import save
from rlboot.util.records import decode
from rltrain.verl import backends
from rltrain.verl.checkpoints import disk, steps
from rltrain.verl.config_keys import BATCH, CHECKPOINT_DIR_KEY, MINI_BATCH
from rltrain.verl.nodes import Nodes
from rltrain.verl.run import VerlRun

FILE = ".rlboot.json"
_DATE = re.compile(r"\d{4,}([-_:.T]?\d{2,})+")


@dataclass(frozen=True)
class Owner:
    """A stored format: add keys only, each with a default."""

    experiment: str
    is_rehearsal: bool
    tracker: int | None = None
    tracks_saves: bool = False  # whether the Keeper updates `tracker` after each save
    world: int = 0
    batch: int = 0
    mini_batch: int = 0

    @classmethod
    def of(cls, run: VerlRun) -> "Owner":
        name = f"{run.config['trainer.project_name']}/{run.config['trainer.experiment_name']}"
        batch, mini_batch = (run.config[key] or 0 for key in (BATCH, MINI_BATCH))
        return cls(name, run.cluster.is_rehearsal, world=run.world, batch=batch, mini_batch=mini_batch)

    def is_same_experiment(self, other: "Owner") -> bool:
        """Scripts put the date in the name, and a restart must still resume."""
        return _DATE.sub("", self.experiment) == _DATE.sub("", other.experiment)

    def write(self, folder: Path) -> str | None:
        """Write the file on this node, with the tracker's current value. Returns the error, if there is one."""
        try:
            save(folder / FILE, json.dumps(asdict(replace(self, tracker=disk.tracker(folder)))))
        except OSError as error:
            return error.strerror or str(error)
        return None


def read(folder: Path) -> Owner | None:
    """This node's file. None if the folder has no checkpoints, or they were saved without rlboot."""
    with suppress(OSError, ValueError):
        return decode(Owner, json.loads((folder / FILE).read_text())) if disk.steps(folder) else None
    return None


def find(nodes: Nodes, folder: Path) -> Owner | None:
    return next(filter(None, nodes.each(read, folder).values()), None)


def record_save(folder: Path, step: int) -> None:
    """verl updates the tracker only on its controller's node. This updates the tracker and its record on this one."""
    disk.set_tracker(folder, step)
    if (owner := read(folder)) and (error := owner.write(folder)):
        raise OSError(f"could not write {folder / FILE}: {error}")


def refuse_mixed_runs(run: VerlRun) -> Iterator[Finding]:
    """A rehearsal and a real run must neither resume from each other's checkpoints nor move them."""
    resumes, is_rehearsal = run.config["trainer.resume_mode"] == "auto", run.cluster.is_rehearsal
    if not ((nodes := run.cluster.nodes) and (folder := run.checkpoints) and (run.saves or resumes)):
        return
    if not backends.of(run).layout:
        return
    if theirs := find(nodes, folder):
        is_mixed = theirs.is_rehearsal != is_rehearsal
    else:
        is_mixed = is_rehearsal and not resumes and bool(steps.numbers(nodes, folder))
    if is_mixed:
        yield problem(clash(folder, is_rehearsal=is_rehearsal), f"Set {CHECKPOINT_DIR_KEY} to another folder.")

"""After each save, prune every node's disk and look at its room. verl prunes only rank 0's, and only its own saves."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlboot.specs.findings import DEFAULT, Finding, problem, warning
from rlboot.util.console import say_now
from rlboot.util.wording import gigabytes, listing
from rltrain.verl.checkpoints import disk, steps
from rltrain.verl.job import Job
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.spelling import FOLDER

_CALLBACK = "trainer.checkpoint_callback_class"
_BYTES_FOR_EACH_PARAMETER = {"model": 4, "optimizer": 8}


def enlist(job: Job) -> Iterator[Finding]:
    if job.saves and (nodes := job.place.nodes):
        yield from _name_the_callback(job)
        yield from _look_at_the_disks(job, nodes, job.checkpoints) if job.checkpoints else ()


def _name_the_callback(job: Job) -> Iterator[Finding]:
    config = job.config
    if job.is_fsdp and _CALLBACK in config and not config.is_set(_CALLBACK):
        yield Finding(DEFAULT, f"{config.put(_CALLBACK, f'{__name__}.Keeper')}, which looks after every node's disk")
    elif any(config[f"trainer.max_{role}_ckpt_to_keep"] for role in disk.ROLES) and job.is_fsdp:
        yield warning(f"rlboot cannot use {_CALLBACK}, so old checkpoints are removed only where verl's rank 0 is.")


def _look_at_the_disks(job: Job, nodes: Nodes, folder: Path) -> Iterator[Finding]:
    kept = job.place.path(job.place.checkpoints)
    room = nodes.each(disk.room, folder)
    if closed := [node.address for node, free in room.items() if not free]:
        message = f"{FOLDER}={folder} cannot be written on {listing(closed)}, so the first save would fail."
        yield problem(message, "Mount a writable folder there, or name another.", is_certain=len(closed) == len(room))
        return
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not folder.is_relative_to(kept) and existing.stat().st_dev == Path("/").stat().st_dev:
        yield warning(f"{FOLDER}={folder} is on the container's own disk, and goes when it does.", f"Use {kept}.")
    size = sum(
        (model.parameters or 0) * _BYTES_FOR_EACH_PARAMETER.get(kind, 0)
        for role in job.trained
        if (model := job.model(role)) and not job.has_lora
        for kind in job.config[f"{role}.checkpoint.save_contents"] or ()
    )
    yield from _lack_of_room(folder, room, dict.fromkeys(nodes.with_gpus, size // job.nodes))


def _lack_of_room(folder: Path, room: dict[Node, int], needed: dict[Node, int]) -> Iterator[Finding]:
    if short := [node for node in needed if room[node] < needed[node]]:
        yield warning(
            f"The disk cannot hold the next checkpoint on {listing([node.address for node in short])}:"
            f" it takes about {gigabytes(needed[short[0]])}, and {folder} has {gigabytes(room[short[0]])} free.",
            "Give the nodes more disk, or lower trainer.max_actor_ckpt_to_keep.",
        )


class Keeper:
    """verl's controller makes one, and calls it when a step is whole."""

    def __init__(self, config: Any) -> None:
        trainer = config.trainer
        only_one = trainer.get("remove_previous_ckpt_in_save")
        self._kept = {role: 1 if only_one else trainer.get(f"max_{role}_ckpt_to_keep") for role in disk.ROLES}
        self._inherits = trainer.resume_mode == "auto"  # otherwise what lies there is another run's
        self._saved: set[int] = set()

    def on_save(self, global_step: int, checkpoint_dir: str, **_unused: object) -> None:
        try:
            self.tend(Nodes(), Path(checkpoint_dir).absolute(), global_step)
        except Exception as error:  # it would end the training
            say_now(f"warning: could not look after the checkpoints: {str(error).strip()[-300:]}")

    def tend(self, nodes: Nodes, step: Path, number: int) -> None:
        self._saved.add(number)
        own = [n for n in steps.numbers(nodes, step.parent) if n <= number and (self._inherits or n in self._saved)]
        limits = {role: kept for role, kept in self._kept.items() if isinstance(kept, int) and kept > 0}
        nodes.each(disk.prune, step.parent, {role: own[kept:] for role, kept in limits.items()}, number)
        for finding in _lack_of_room(step.parent, nodes.each(disk.room, step), nodes.each(disk.size_of, step)):
            say_now(str(finding))
        for role in (role for role, kept in limits.items() if kept == 1):
            nodes.each(disk.guard, step, role)

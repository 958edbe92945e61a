"""After each save, tell rlboot and prune every node's disk. verl prunes only rank 0's disk, and only its own saves."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rlboot.specs.events import Saved, emit
from rlboot.specs.findings import DEFAULT, Finding, problem, warning
from rlboot.util.console import say_now
from rlboot.util.wording import gigabytes, listing
from rltrain.verl.checkpoints import disk, owner, steps
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.run import FSDP_STRATEGIES, VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

_CALLBACK = "trainer.checkpoint_callback_class"
_NAME, _OLD_NAME = f"{__name__}.Keeper", "verl_launch.checkpoints.keeper.Keeper"
_SECONDS_BETWEEN_LOOKS = 20
_BYTES_PER_PARAMETER = {"model": 4, "optimizer": 8}


def install_callback(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if not (run.saves and run.cluster.nodes and run.is_fsdp) or (run.main and run.main.has_own_loop):
        return
    if _CALLBACK in config and not config.is_set(_CALLBACK):
        yield Finding(DEFAULT, f"{config.put(_CALLBACK, _NAME)}, which prunes old checkpoints on every node")
    if not _is_installed(run) and any(config[f"trainer.max_{role}_ckpt_to_keep"] for role in disk.ROLES):
        yield warning(f"rlboot cannot use {_CALLBACK}, so old checkpoints are pruned only on the node of rank 0.")


def _is_installed(run: VerlRun) -> bool:
    """verl's legacy trainer accepts the key, and never calls the class."""
    return run.config[_CALLBACK] in (_NAME, _OLD_NAME) and run.is_v1


def sees_every_save(run: VerlRun) -> bool:
    return run.saves and run.is_fsdp and _is_installed(run) and run.verl.version == SUPPORTED_VERSION


def watcher(run: VerlRun) -> Callable[[], None] | None:
    """A main with a loop of its own calls no Keeper, so a thread in its process looks for each save."""
    is_wanted = run.main and run.main.has_own_loop and "keeper" not in run.cluster.skip
    if not (is_wanted and run.cluster.nodes and run.saves and run.is_fsdp and (folder := run.checkpoints)):
        return None
    return partial(Keeper(run.config.tree).watch, folder, run.cluster.nodes.each(disk.tracker, folder))


def check_disks(run: VerlRun) -> Iterator[Finding]:
    if not (run.saves and (nodes := run.cluster.nodes) and (folder := run.checkpoints)):
        return
    kept, setting = run.cluster.path(run.cluster.checkpoints), f"{CHECKPOINT_DIR_KEY}={folder}"
    free = nodes.each(disk.free_bytes, folder)
    if unwritable := [node.address for node, size in free.items() if not size]:
        message = f"{setting} is full or cannot be written on {listing(unwritable)}, so the first save would fail."
        fix = "Mount a writable folder there, or name another."
        yield problem(message, fix, is_certain=len(unwritable) == len(free))
        return
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not folder.is_relative_to(kept) and existing.stat().st_dev == Path("/").stat().st_dev:
        yield warning(f"{setting} is on the container's own disk, and is deleted with the container.", f"Use {kept}.")
    size = sum(
        (model.parameters or 0) * _BYTES_PER_PARAMETER.get(kind, 0) * run.world // run.shard_group(role)
        for role in run.trained
        if (model := run.model(role)) and not run.has_lora
        for kind in run.config[f"{role}.checkpoint.save_contents"] or ()
    )
    yield from _low_space(folder, free, dict.fromkeys(nodes.with_gpus, size // run.nodes))


def _low_space(folder: Path, free: dict[Node, int], needed: dict[Node, int]) -> Iterator[Finding]:
    if short := [node for node in needed if free[node] < needed[node]]:
        yield warning(
            f"Not enough disk space for the next checkpoint on {listing([node.address for node in short])}:"
            f" it takes about {gigabytes(needed[short[0]])}, and {folder} has {gigabytes(free[short[0]])} free.",
            "Give the nodes more disk, or lower trainer.max_actor_ckpt_to_keep.",
        )


class Keeper:
    """verl's controller makes one, and calls it after each save."""

    def __init__(self, config: Any) -> None:
        trainer = config.trainer
        only_one = trainer.get("remove_previous_ckpt_in_save")
        kept = {role: 1 if only_one else trainer.get(f"max_{role}_ckpt_to_keep") for role in disk.ROLES}
        self._limits = {role: limit for role, limit in kept.items() if isinstance(limit, int) and limit > 0}
        self._inherits = trainer.resume_mode == "auto"  # otherwise the steps that were there are another run's
        self._is_fsdp = config.actor_rollout_ref.actor.strategy in FSDP_STRATEGIES
        self._saved: set[int] = set()

    def on_save(self, global_step: int, checkpoint_dir: str, async_save: bool = False, **_unused: object) -> None:
        checkpoint = Path(checkpoint_dir).absolute()
        self._saved.add(global_step)
        is_complete = self._is_fsdp or not async_save  # FSDP ignores async_save; Megatron may still be writing
        with _warn_on_error("reach the nodes after a save"):
            nodes = Nodes()
            if is_complete:
                with _warn_on_error(f"report {checkpoint.name} to rlboot"):
                    nodes.each(emit, Saved(global_step, str(checkpoint)))
            with _warn_on_error("prune old checkpoints"):
                self._prune(nodes, checkpoint, global_step)
            if is_complete:
                with _warn_on_error(f"update {disk.TRACKER} on every node"):
                    nodes.each(owner.record_save, checkpoint.parent, global_step)

    def watch(self, folder: Path, trackers: dict[Node, int | None]) -> None:
        """verl writes the step into one node's tracker when its save is complete."""
        import ray

        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with suppress(Exception):  # the main may leave Ray at any moment
                if ray.is_initialized():
                    before, trackers = trackers, (nodes := Nodes()).each(disk.tracker, folder)
                    if step := max((n or 0 for node, n in trackers.items() if n != before.get(node)), default=0):
                        self._saved.add(step)
                        nodes.each(emit, Saved(step, str(checkpoint := disk.step_folder(folder, step))))
                        with _warn_on_error("prune old checkpoints"):
                            self._prune(nodes, checkpoint, step)

    def _prune(self, nodes: Nodes, checkpoint: Path, step: int) -> None:
        folder = checkpoint.parent
        own = [n for n in steps.numbers(nodes, folder) if n <= step and (self._inherits or n in self._saved)]
        nodes.each(disk.prune, folder, {role: own[limit:] for role, limit in self._limits.items()}, step)
        free, needed = nodes.each(disk.free_bytes, checkpoint), nodes.each(disk.size_of, checkpoint)
        for finding in _low_space(folder, free, needed):
            say_now(str(finding))
        for role in (role for role, limit in self._limits.items() if limit == 1):
            nodes.each(disk.link_backup, checkpoint, role)


@contextmanager
def _warn_on_error(action: str) -> Iterator[None]:
    """An exception from the callback would end the training."""
    try:
        yield
    except Exception as error:
        say_now(f"warning: could not {action}: {str(error).strip()[-300:]}")

"""After each save, tell rlboot and prune every node's disk. verl prunes only rank 0's disk, and only its own saves."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rlboot.specs.events import Saved, emit, has_notice
from rlboot.specs.findings import DEFAULT, Finding, problem, warning
from rlboot.system import uploads
from rlboot.util.console import say_now
from rlboot.util.wording import gigabytes, listing
from rltrain.optional import warn_on_error
from rltrain.verl import backends
from rltrain.verl.backends.base import FSDP_STRATEGIES, saves_later
from rltrain.verl.checkpoints import disk, mirror, owner, steps
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

_CALLBACK = "trainer.checkpoint_callback_class"
_NAME, _OLD_NAME = f"{__name__}.Keeper", "verl_launch.checkpoints.keeper.Keeper"
_OWN_LIMIT = "rlboot_{}_ckpt_to_keep"  # under `trainer`: a limit that the Keeper applies, and verl does not
_SECONDS_BETWEEN_LOOKS = 20


def install_callback(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if run.saves and saves_later(config.tree):
        message = "With async_save, rlboot cannot tell when a save is complete, so it does not prune or upload them."
        yield warning(message, "Set checkpoint.async_save=False. That also lets a stopped job save its last step.")
    has_own_loop = run.main and run.main.has_own_loop
    if not (run.saves and run.cluster.nodes and _can_follow(run)) or has_own_loop or is_watched(run):
        return
    if _CALLBACK in config and not config.is_set(_CALLBACK):
        yield Finding(DEFAULT, f"{config.put(_CALLBACK, _NAME)}, which prunes old checkpoints on every node")
    if not _is_installed(run) and has_a_limit(run):
        yield warning(f"rlboot cannot use {_CALLBACK}, so old checkpoints are pruned only on the node of rank 0.")
    if sees_every_save(run) and run.checkpoints and uploads.is_synced(run.checkpoints):
        yield from _take_over_pruning(run)


def _take_over_pruning(run: VerlRun) -> Iterator[Finding]:
    """verl would delete a step, from S3 too, before the next one has arrived there."""
    config = run.config
    for role, limit in limits_of(config.tree.trainer).items():
        config.put(f"trainer.{_OWN_LIMIT.format(role)}", limit)
        unlimited = config.put(f"trainer.max_{role}_ckpt_to_keep", None)
        yield Finding(DEFAULT, f"{unlimited}: rlboot keeps {limit}, and waits for uploads")
    if config["trainer.remove_previous_ckpt_in_save"]:
        config.put("trainer.remove_previous_ckpt_in_save", False)


def limits_of(trainer: Any) -> dict[str, int]:
    only_one = trainer.get("remove_previous_ckpt_in_save")
    kept = {
        role: 1 if only_one else trainer.get(f"max_{role}_ckpt_to_keep") or trainer.get(_OWN_LIMIT.format(role))
        for role in disk.ROLES
    }
    return {role: limit for role, limit in kept.items() if isinstance(limit, int) and limit > 0}


def has_a_limit(run: VerlRun) -> bool:
    return any(run.config[f"trainer.max_{role}_ckpt_to_keep"] for role in disk.ROLES)


def kept(trainer: Any) -> int:
    """How many whole checkpoints there are at most. 0 is no limit."""
    return max(limits.values()) if "actor" in (limits := limits_of(trainer)) else 0


def announce(nodes: Nodes, checkpoint: Path, step: int, keep: int, *, is_last: bool = False) -> None:
    """Of a checkpoint that is complete."""
    with warn_on_error(f"report {checkpoint.name} to rlboot"):
        nodes.each(emit, Saved(step, str(checkpoint)))
    with warn_on_error(f"hand {checkpoint.name} to the uploaders"):
        mirror.offer(nodes, checkpoint, keep, is_last=is_last)


def _is_installed(run: VerlRun) -> bool:
    """verl's legacy trainer accepts the key, and never calls the class."""
    return run.config[_CALLBACK] in (_NAME, _OLD_NAME) and run.is_v1


def _can_follow(run: VerlRun) -> bool:
    return bool(backends.of(run).layout) and not saves_later(run.config.tree)


def knows_its_saves(run: VerlRun) -> bool:
    return _can_follow(run) and run.verl.has_known_checkpoints and bool(run.checkpoints)


def sees_every_save(run: VerlRun) -> bool:
    return run.saves and _can_follow(run) and _is_installed(run) and run.verl.version == SUPPORTED_VERSION


def is_watched(run: VerlRun) -> bool:
    """A main with a loop of its own calls no Keeper, and nor does an older verl. So a thread looks for each save."""
    is_unheard = (run.main and run.main.has_own_loop) or not (run.verl.version == SUPPORTED_VERSION or run.is_v1)
    has_saves = run.cluster.nodes and run.saves and knows_its_saves(run)
    return bool(is_unheard and has_saves) and "keeper" not in run.cluster.skip


def watcher(run: VerlRun) -> Callable[[], None] | None:
    if not (is_watched(run) and (nodes := run.cluster.nodes) and (folder := run.checkpoints)):
        return None
    watch = partial(Keeper(run.config.tree).watch, folder, nodes.each(disk.tracker, folder))
    return watch if run.main else partial(_while_connected, watch)


def _while_connected(watch: Callable[[], None]) -> None:
    """The launcher, unlike a main, has no connection to Ray during the training."""
    with warn_on_error("watch for checkpoints"), Nodes.connected():
        watch()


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
        (model.parameters or 0) * backends.of(run).checkpoint_bytes(role)
        for role in run.trained
        if (model := run.model(role)) and not run.has_lora
    )
    yield from _low_space(folder, free, dict.fromkeys(nodes.with_gpus, size // run.nodes))
    if run.nodes > 1 and uploads.is_synced(folder) and not steps.numbers(nodes, folder):
        restored = size * max(limits_of(run.config.tree.trainer).values(), default=1)
        if (least := min(free.values())) < restored + size // run.nodes:
            yield warning(
                "Not enough disk space to resume: at a restart SageMaker gives each node the shards of all nodes,"
                f" about {gigabytes(restored)}, and {folder} has {gigabytes(least)} free.",
                _how_to_make_room(folder),
            )


def _low_space(folder: Path, free: dict[Node, int], needed: dict[Node, int]) -> Iterator[Finding]:
    if short := [node for node in needed if free[node] < needed[node]]:
        yield warning(
            f"Not enough disk space for the next checkpoint on {listing([node.address for node in short])}:"
            f" it takes about {gigabytes(needed[short[0]])}, and {folder} has {gigabytes(free[short[0]])} free.",
            _how_to_make_room(folder),
        )


def _how_to_make_room(folder: Path) -> str:
    fix = "Give the nodes more disk, or lower trainer.max_actor_ckpt_to_keep."
    fixed = " An instance with NVMe, such as p4d, p5 or g5, has a disk of fixed size, which --disk does not change."
    return fix + fixed * uploads.is_synced(folder)


class Keeper:
    """verl's controller makes one, and calls it after each save."""

    def __init__(self, config: Any) -> None:
        trainer = config.trainer
        self._limits, self._kept = limits_of(trainer), kept(trainer)
        self._backed_up = [
            r for r, limit in self._limits.items() if limit == 1 and not trainer.get(_OWN_LIMIT.format(r))
        ]
        self._inherits = trainer.resume_mode == "auto"  # otherwise the steps that were there are another run's
        self._ignores_async_save = config.actor_rollout_ref.actor.strategy in FSDP_STRATEGIES
        self._saved: set[int] = set()
        self._pruned: set[int] = set()  # a folder may stay, for another role
        self._since = time.time()

    def on_save(self, global_step: int, checkpoint_dir: str, async_save: bool = False, **_unused: object) -> None:
        if async_save and not self._ignores_async_save:
            return  # it is still being written, so the one before it must stay
        checkpoint = Path(checkpoint_dir).absolute()
        self._saved.add(global_step)
        with warn_on_error("reach the nodes after a save"):
            nodes = Nodes()
            announce(nodes, checkpoint, global_step, self._kept, is_last=has_notice())
            with warn_on_error("prune old checkpoints"):
                self._prune(nodes, checkpoint, global_step)
            with warn_on_error(f"update {disk.TRACKER} on every node"):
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
                        announce(nodes, checkpoint := disk.step_folder(folder, step), step, self._kept)
                        with warn_on_error("prune old checkpoints"):
                            self._prune(nodes, checkpoint, step)

    def _prune(self, nodes: Nodes, checkpoint: Path, step: int) -> None:
        folder = checkpoint.parent
        own = [n for n in steps.numbers(nodes, folder) if n <= step and (self._inherits or n in self._saved)]
        spared = self._spared(nodes, folder, own)
        unwanted = {role: [n for n in own[limit:] if n not in spared] for role, limit in self._limits.items()}
        self._pruned.update(*unwanted.values())
        nodes.each(disk.prune, folder, unwanted, step)
        free, needed = nodes.each(disk.free_bytes, checkpoint), nodes.each(disk.size_of, checkpoint)
        for finding in _low_space(folder, free, needed):
            say_now(str(finding))
        for role in self._backed_up:
            nodes.each(disk.link_backup, checkpoint, role)

    def _spared(self, nodes: Nodes, folder: Path, own: list[int]) -> list[int]:
        if not (self._limits and uploads.is_synced(folder)):
            return []
        whole = {disk.step_folder(folder, n).name: n for n in own if n not in self._pruned}
        progress = nodes.each(uploads.Progress.of, folder, list(whole), self._since).values()
        return [whole[name] for name in uploads.spared(list(whole), min(self._limits.values()), progress)]

"""verl's checkpoints, to and from RLBOOT_CHECKPOINT_URI."""

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rlboot.specs.events import emit
from rlboot.specs.findings import Finding, warning
from rlboot.system import uploads
from rlboot.util.console import say_now
from rlboot.util.files import save
from rltrain.mirror import handover
from rltrain.verl import backends
from rltrain.verl.backends.base import saves_later
from rltrain.verl.checkpoints import disk, owner, steps
from rltrain.verl.checkpoints.steps import Checkpoint
from rltrain.verl.layouts.base import Layout
from rltrain.verl.layouts.fsdp import SHARD
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.run import VerlRun

if TYPE_CHECKING:
    from rltrain.mirror.store import Manifest, Stamp, StoredStep


def offer(nodes: Nodes, step: Path, keep: int, *, is_last: bool = False, is_resumed: bool = False) -> None:
    """Hand a complete checkpoint to the uploaders, unless they have it. A last one displaces any that is on its way."""
    if not handover.uri():
        return
    number = steps.number_of(step)
    stamp = max(held.get(number, 0) for held in nodes.each(disk.finished_steps, step.parent).values())
    if (handover.last_save() or "").endswith(name := f"{number}_{stamp}"):
        return
    if not is_last and any(nodes.each(handover.is_busy).values()):
        say_now(str(handover.left_out(step)))
        return
    checkpoint = Checkpoint.scan(nodes, step)
    holdings = [{name: size for name, size in files.items() if size is not None} for files in checkpoint.sizes.values()]
    whose = json.dumps(asdict(replace(found, tracker=None))) if (found := owner.find(nodes, step.parent)) else ""
    name = f"{handover.RESUMED * is_resumed}{time.time_ns()}_{name}"
    shares = handover.divide(step, holdings, name, keep, whose)
    nodes.spread(emit, {node: [share] for node, share in zip(checkpoint.sizes, shares, strict=True)})


def restore(run: VerlRun) -> Iterator[Finding]:
    if not (is_mirrored(run) and (nodes := run.cluster.nodes) and (folder := run.checkpoints)):
        return
    if run.config["trainer.resume_mode"] == "auto" and (layout := backends.of(run).layout):
        from rltrain.mirror.restore import last_complete  # it needs boto3

        nodes.each(disk.restore_backups, folder)
        found = (Checkpoint.scan(nodes, disk.step_folder(folder, step)) for step in steps.numbers(nodes, folder))
        whole = (each.step for each in found if not each.lacks(layout, may_lack_data=False))
        yield from last_complete(
            handover.uri() or "", folder, next(whole, 0), partial(_download, nodes, layout, folder)
        )


def set_aside(run: VerlRun, folder: Path, start: int, name: str) -> Iterator[Finding]:
    if is_mirrored(run):
        from rltrain.mirror import restore

        yield from restore.set_aside(handover.uri() or "", folder, start, name)


def check(run: VerlRun, *, sees_the_saves: bool) -> Iterator[Finding]:
    """Say at the start what a restart could not resume from."""
    cluster, nodes, folder = run.cluster, run.cluster.nodes, run.checkpoints
    reaches_s3 = is_mirrored(run) and sees_the_saves
    if cluster.settings.checkpoint_uri and nodes and run.saves and not reaches_s3:
        fix = (
            "That needs FSDP, or Megatron without async_save, a plain trainer.default_local_dir, rlboot's own Ray,"
            " and nothing skipped."
        )
        yield handover.not_covered(fix)
    if not (cluster.settings.restarts and run.trains):
        return
    if not run.saves or run.config["trainer.resume_mode"] != "auto":
        fix = "Set trainer.resume_mode=auto, and trainer.save_freq to 1 or more."
        yield warning("RLBOOT_RESTARTS is set, but each attempt would start the training over.", fix)
    elif nodes and folder and not (reaches_s3 or uploads.is_synced(folder) or _is_shared(nodes, folder)):
        yield handover.goes_with_its_node(folder)


def is_mirrored(run: VerlRun) -> bool:
    is_possible = handover.uri() and backends.of(run).layout and run.checkpoints
    return bool(is_possible) and not (run.cluster.is_borrowed or saves_later(run.config.tree))


def _is_shared(nodes: Nodes, folder: Path) -> bool:
    save(trial := folder / f".rlboot-{secrets.token_hex(4)}", "")
    try:
        return all(nodes.each(Path.exists, trial).values())
    finally:
        trial.unlink()


def _download(nodes: Nodes, layout: Layout, folder: Path, step: "StoredStep", manifest: "Manifest") -> list[str]:
    """Each of FSDP's shards goes to the node of its rank. The resume copies any other file to where it is read."""
    shares: dict[Node, dict[str, Stamp]] = {node: {} for node in nodes.all}
    for name, stamp in manifest.files.items():
        if shard := SHARD.fullmatch(name):
            shares[nodes.home_of(int(shard["rank"]), int(shard["world"]))][name] = stamp
        elif not layout.is_only_for_export(name):
            shares[nodes.here][name] = stamp
    work = {node: [step.prefix, files, folder / step.name, manifest.owner] for node, files in shares.items()}
    corrupt = [name for names in nodes.spread(_download_here, work) for name in names]
    for node in nodes.all if corrupt else ():  # one by one, since they may share the folder
        nodes.on(node, disk.mark_incomplete, folder, [step.number])
    return corrupt


def _download_here(prefix: str, files: "dict[str, Stamp]", step: Path, whose: str) -> list[str]:
    from rltrain.mirror.store import Store

    if whose and not disk.steps(step.parent):
        save(step.parent / owner.FILE, whose)
    return Store(handover.uri() or "").download(prefix, files, step)

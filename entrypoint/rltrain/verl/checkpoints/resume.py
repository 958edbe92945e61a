"""Find the last complete checkpoint, and copy to each node what its ranks will load. verl itself verifies nothing."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from rlboot.specs.events import Saved, emit
from rlboot.specs.findings import Finding, problem, refusal, warning
from rlboot.util.console import say_now
from rlboot.util.wording import count, gigabytes, listing
from rltrain.verl import backends
from rltrain.verl.backends.base import saves_later
from rltrain.verl.backends.fsdp import ENGINES, Fsdp
from rltrain.verl.checkpoints import disk, keeper, mirror, owner, reshard, steps
from rltrain.verl.checkpoints.owner import Owner
from rltrain.verl.checkpoints.steps import Checkpoint
from rltrain.verl.config_keys import ACTOR, CHECKPOINT_DIR_KEY
from rltrain.verl.layouts.base import Layout
from rltrain.verl.layouts.fsdp import shards
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.run import VerlRun

_START_OVER = f"To start from scratch, set {CHECKPOINT_DIR_KEY} to another folder, or trainer.resume_mode=disable."


def reports_saves(run: VerlRun) -> bool:
    """Whether rlboot hears of every checkpoint: each one that is saved, and the one that training resumes from."""
    cluster = run.cluster
    sees_the_resume = bool(cluster.nodes and run.checkpoints) and "resume" not in cluster.skip
    return sees_the_resume and keeper.sees_every_save(run) and not cluster.is_borrowed


def prepare(run: VerlRun) -> Iterator[Finding]:
    if not ((nodes := run.cluster.nodes) and (layout := backends.of(run).layout) and (folder := run.checkpoints)):
        return
    mode, ours, theirs = run.config["trainer.resume_mode"], Owner.of(run), owner.find(nodes, folder)
    nodes.each(disk.restore_backups, folder)
    if mode == "auto":
        findings = list(_from_last_complete(run, nodes, layout, folder))
        if theirs and theirs.experiment != ours.experiment:
            findings.append(warning(f"The checkpoints in {folder} belong to {theirs.experiment}.", _START_OVER))
        if theirs and theirs.batch not in (0, ours.batch):
            message = f"data.train_batch_size was {theirs.batch}, and is now {ours.batch}."
            fix = "The data goes on where it was, but verl counts the epochs and the schedule by the new size."
            findings.append(warning(message, fix))
    elif mode == "resume_path":
        findings = list(_from_path(run, nodes, layout, folder))
    else:
        findings = list(_archive_after(run, nodes, folder, 0)) if run.saves else []
    if run.saves and not refusal(findings):
        errors = nodes.each(replace(ours, tracks_saves=keeper.sees_every_save(run)).write, folder)
        if failed := [f"{node.address} ({error})" for node, error in errors.items() if error]:
            message = f"Could not write {folder / owner.FILE} on {listing(failed, 3)}."
            findings.append(warning(message, "Without it, a restart cannot tell which run saved these checkpoints."))
    yield from findings


def shard_groups(run: VerlRun) -> dict[str, int]:
    """For each role, the fsdp_size of the checkpoints that the run would resume from without resharding."""
    mode, nodes, folder = run.config["trainer.resume_mode"], run.cluster.nodes, run.checkpoints
    if not (nodes and folder and Fsdp.trains(run)) or mode == "disable":
        return {}
    named = [run.cluster.path(str(run.config["trainer.resume_from_path"]))] * (mode == "resume_path")
    candidates = named or [disk.step_folder(folder, step) for step in steps.numbers(nodes, folder)]
    for checkpoint in (Checkpoint.scan(nodes, step) for step in candidates):
        if Fsdp(run).layout.saved_by(checkpoint.files) != run.world:
            break
        if len(groups := _shard_groups(run, nodes, checkpoint)) == len(run.trained):
            return groups
    return {}


def _shard_groups(run: VerlRun, nodes: Nodes, checkpoint: Checkpoint) -> dict[str, int]:
    groups = {}
    for role in run.trained:
        (name,) = shards({role.rpartition(".")[2]: ["model"]}, run.world, [0])
        if name in checkpoint.intact:
            groups[role] = nodes.on(checkpoint.holder_of(name), disk.shard_group, checkpoint.folder / name) or run.world
    return groups


def _from_last_complete(run: VerlRun, nodes: Nodes, layout: Layout, folder: Path) -> Iterator[Finding]:
    if (asked := _rewound_to(run, nodes, folder)) is not None:
        yield from _archive_after(run, nodes, folder, asked)
    trackers = set(nodes.each(disk.tracker, folder).values())
    incomplete: dict[int, str] = {}
    was_ever_complete = False
    for step in steps.numbers(nodes, folder):
        checkpoint = Checkpoint.scan(nodes, disk.step_folder(folder, step))
        if doubt := layout.doubt(checkpoint.files):
            yield _left_alone(checkpoint, doubt)
            return
        if defects := checkpoint.lacks(layout, may_lack_data=step in trackers):
            was_finished = disk.DATALOADER in checkpoint.intact and not saves_later(run.config.tree)
            was_ever_complete |= bool(incomplete) or step in trackers or was_finished
            incomplete[step] = listing(defects, 3)
            continue
        yield from (findings := list(_fit(run, nodes, checkpoint)))
        if not refusal(findings):
            yield from _mark_incomplete(nodes, folder, incomplete, f"Falling back to step {step}.")
            yield from _distribute(run, nodes, layout, checkpoint.folder)
            for node in nodes.all:
                nodes.on(node, disk.set_tracker, folder, step)
            if run.saves and mirror.is_mirrored(run):
                mirror.offer(nodes, checkpoint.folder, keeper.kept(run.config.tree.trainer), is_resumed=True)
        return
    if was_ever_complete:  # its other shards may be on a node's disk that was not restored
        newest = max(incomplete)
        message = f"{folder} has checkpoints, but none is complete. In global_step_{newest}, {incomplete[newest]}."
        yield problem(message, f"Restore every node's files. {_START_OVER}", "checkpoint-incomplete")
        return
    yield from _mark_incomplete(nodes, folder, incomplete, "There is no earlier one, so training starts from scratch.")
    nodes.each(Path.unlink, folder / disk.TRACKER, True)  # verl crashes on an empty one
    nearby = nodes.each(disk.other_runs, run.cluster.path(run.cluster.checkpoints))
    if others := sorted(set().union(*nearby.values())):
        message = f"{folder} has no checkpoint, so training starts from scratch, though {listing(others, 3)} has some."
        yield warning(message, f"To resume from there, set {CHECKPOINT_DIR_KEY} to that folder.")


def _rewound_to(run: VerlRun, nodes: Nodes, folder: Path) -> int | None:
    """The earlier step that the user wrote into a tracker. File times cannot tell: copies and clocks change them."""
    finished, owners = nodes.each(disk.finished_steps, folder), nodes.each(owner.read, folder)
    newest = max((step for held in finished.values() for step in held), default=0)
    trackers = {node: step for node, step in nodes.each(disk.tracker, folder).items() if step is not None}
    recorded = {node: each for node, each in owners.items() if each and each.tracker is not None}
    existing = steps.numbers(nodes, folder)
    earlier = {node: step for node, step in trackers.items() if step < newest and step in existing}
    if edited := [step for node, step in earlier.items() if node in recorded and step != recorded[node].tracker]:
        return min(edited)
    if any(each.tracks_saves for each in recorded.values()) or run.config[f"{ACTOR}.checkpoint.async_save"]:
        return None
    # No record followed the saves. But verl wrote the newest step into the tracker on the node that has its data.pt.
    if any(step >= newest for step in trackers.values()):
        return None
    return min((step for node, step in earlier.items() if newest in finished[node]), default=None)


def _from_path(run: VerlRun, nodes: Nodes, layout: Layout, folder: Path) -> Iterator[Finding]:
    key = "trainer.resume_from_path"
    checkpoint = Checkpoint.scan(nodes, run.cluster.path(str(run.config[key])))
    if doubt := layout.doubt(checkpoint.files):
        yield _left_alone(checkpoint, doubt)
        return
    if defects := checkpoint.lacks(layout, may_lack_data=True):
        message = f"Checkpoint {key}={run.config[key]} is incomplete: {listing(defects, 3)}."
        yield problem(message, "Name an earlier one, or set trainer.resume_mode=auto.", "checkpoint-incomplete")
        return
    yield from (findings := list(_fit(run, nodes, checkpoint)))
    if not refusal(findings):
        yield from _distribute(run, nodes, layout, checkpoint.folder)
        yield from _archive_after(run, nodes, folder, checkpoint.step) if run.saves else ()


def _left_alone(checkpoint: Checkpoint, doubt: str) -> Finding:
    message = f"Could not verify {checkpoint.folder}: {doubt}."
    return warning(message, "Its files stay as they are, and verl loads what it finds on each node.")


def _archive_after(run: VerlRun, nodes: Nodes, folder: Path, start: int) -> Iterator[Finding]:
    destination = folder / f"earlier-{time.strftime('%Y%m%d-%H%M%S')}"
    if later := [step for step in steps.numbers(nodes, folder) if step > start]:
        for node in nodes.all:
            nodes.on(node, disk.archive, folder, later, destination)
        origin = f"step {start}" if start else "scratch"
        message = f"Training starts from {origin}, as asked, but {folder} has checkpoints up to step {later[0]}."
        yield warning(message, f"The later checkpoints are now in {destination}.")
    yield from mirror.set_aside(run, folder, start, destination.name)


def _fit(run: VerlRun, nodes: Nodes, checkpoint: Checkpoint) -> Iterator[Finding]:
    """Megatron reshards as it loads. On the same number of GPUs, FSDP's new shards would have the old ones' names."""
    if not Fsdp.trains(run):
        return
    if (saved_by := Fsdp(run).layout.saved_by(checkpoint.files)) != run.world:
        yield from reshard.to_this_job(run, nodes, checkpoint, saved_by)
        return
    for role, saved in _shard_groups(run, nodes, checkpoint).items():
        if run.config[f"{role}.strategy"] == "fsdp2" and saved != Fsdp(run).shard_group(role):
            yield problem(
                f"{checkpoint.folder} is sharded over {count(saved, 'GPU')}, and this job shards over"
                f" {Fsdp(run).shard_group(role)}.",
                f"Set {ENGINES[role]}.fsdp_size={saved}. {_START_OVER}",
                "checkpoint-world-size",
            )
            return


def _mark_incomplete(nodes: Nodes, folder: Path, incomplete: dict[int, str], outcome: str) -> Iterator[Finding]:
    for node in nodes.all if incomplete else ():  # one by one, since they may share the folder
        nodes.on(node, disk.mark_incomplete, folder, list(incomplete))
    for step, defects in incomplete.items():
        yield warning(
            f"Checkpoint global_step_{step} is incomplete: {defects}. {outcome}",
            f"Its files stay in {folder}/incomplete_step_{step} until that step is saved again.",
        )


def _distribute(run: VerlRun, nodes: Nodes, layout: Layout, step: Path) -> Iterator[Finding]:
    checkpoint, contents = Checkpoint.scan(nodes, step), run.loaded_contents
    controller_files = [name for name in checkpoint.intact if name.partition("/")[0] not in disk.ROLES]
    transfers = [
        checkpoint.transfer(name, node)
        for node in nodes.all
        for name in (*controller_files, *layout.loaded_by(checkpoint.files, _ranks_on(run, nodes, node)))
        if not checkpoint.is_on(node, name)
    ]
    size = gigabytes(sum(transfer.size for transfer in transfers))
    copying = f", after copying {count(len(transfers), 'file')} ({size}) between nodes" if transfers else ""
    say_now(f"resuming from {checkpoint.folder}, which is complete{copying}")
    if reports_saves(run):
        nodes.each(emit, Saved(checkpoint.step, str(checkpoint.folder)))
    nodes.copy_files(transfers)
    if "model" not in contents["actor"]:
        yield warning(f"{ACTOR}.checkpoint.load_contents has no `model`, so the step resumes but the weights do not.")


def _ranks_on(run: VerlRun, nodes: Nodes, node: Node) -> Collection[int]:
    """The ranks that Ray may place on the node: any of them, unless the trainer fills the cluster."""
    each = run.gpus_per_node
    if not node.gpus:
        return ()
    if len(nodes.with_gpus) != run.nodes or any(other.gpus // each != 1 for other in nodes.with_gpus):
        return range(run.world)
    first = nodes.with_gpus.index(node) * each
    return range(first, first + each)

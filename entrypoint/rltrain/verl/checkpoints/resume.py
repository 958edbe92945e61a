"""Find the last whole step, and put on each node what its ranks will load. verl itself trusts whatever it finds."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from rlboot.specs.findings import Finding, problem, refusal, warning
from rlboot.util.console import say_now
from rlboot.util.wording import count, gigabytes, listing
from rltrain.verl.checkpoints import disk, owner, steps
from rltrain.verl.checkpoints.owner import Owner
from rltrain.verl.checkpoints.steps import Contents, Step
from rltrain.verl.job import Job
from rltrain.verl.nodes import Node, Nodes
from rltrain.verl.spelling import ACTOR, FOLDER

_AFRESH = f"To start afresh, give {FOLDER} another folder, or set trainer.resume_mode=disable."


def prepare(job: Job) -> Iterator[Finding]:
    if not ((nodes := job.place.nodes) and job.is_fsdp and (folder := job.checkpoints)):
        return
    mode, ours, theirs = job.config["trainer.resume_mode"], Owner.of(job), owner.find(nodes, folder)
    nodes.each(disk.unguard, folder)
    if mode == "auto":
        findings = list(_last_whole(job, nodes, folder))
        if theirs and theirs.experiment != ours.experiment:
            findings.append(warning(f"The checkpoints in {folder} are those of {theirs.experiment}.", _AFRESH))
    else:
        findings = list(_chosen(job, nodes, folder) if mode == "resume_path" else _put_away(job, nodes, folder, 0))
    if job.saves and not refusal(findings) and all(nodes.each(disk.room, folder).values()):
        nodes.each(ours.claim, folder)
    yield from findings


def _last_whole(job: Job, nodes: Nodes, folder: Path) -> Iterator[Finding]:
    yield from _heed_a_rewind(job, nodes, folder)
    trackers = set(nodes.each(disk.tracker, folder).values())
    broken: dict[int, str] = {}
    was_ever_whole = False
    for number in steps.numbers(nodes, folder):
        step = Step.survey(nodes, disk.step_folder(folder, number))
        if faults := _faults(job, step, may_lack_data=number in trackers):
            was_ever_whole = was_ever_whole or bool(broken) or number in trackers or "data.pt" in step.intact
            broken[number] = listing(faults, 3)
        elif misfit := _misfit(job, step):
            yield misfit
            return
        else:
            yield from _set_aside(nodes, folder, broken, f"Falling back to step {number}.")
            yield from _bring(job, nodes, step)
            for node in nodes.all:
                nodes.on(node, disk.point_at, folder, number)
            return
    if was_ever_whole:  # its other shards may yet be found, on a node's disk that was not restored
        newest = max(broken)
        message = f"{folder} has checkpoints, but none is whole. In step {newest}, {broken[newest]}."
        yield problem(message, f"Restore every node's files. {_AFRESH}", "checkpoint-incomplete")
        return
    yield from _set_aside(nodes, folder, broken, "There is none before it, so training starts from scratch.")
    nodes.each(Path.unlink, folder / disk.TRACKER, True)  # verl crashes on an empty one
    beside = nodes.each(disk.other_runs, job.place.path(job.place.checkpoints))
    if others := sorted(set().union(*beside.values())):
        message = f"{folder} has no checkpoint, so training starts from scratch, though {listing(others, 3)} has some."
        yield warning(message, f"To resume from there, make it {FOLDER}.")


def _heed_a_rewind(job: Job, nodes: Nodes, folder: Path) -> Iterator[Finding]:
    """A tracker that was written after the steps that lie beyond it is someone's way of going back."""
    node, written = max(nodes.each(disk.tracked_at, folder).items(), key=lambda item: item[1])
    named, found = nodes.on(node, disk.tracker, folder), steps.numbers(nodes, folder)
    if named in found and named != found[0] and not job.config[f"{ACTOR}.checkpoint.async_save"]:
        later = [disk.step_folder(folder, number) for number in found[: found.index(named)]]
        if 0 < max(max(nodes.each(disk.saved_at, step).values()) for step in later) < written:
            yield from _put_away(job, nodes, folder, named, always=True)


def _chosen(job: Job, nodes: Nodes, folder: Path) -> Iterator[Finding]:
    key = "trainer.resume_from_path"
    step = Step.survey(nodes, job.place.path(str(job.config[key])))
    if faults := _faults(job, step, may_lack_data=True):
        message = f"{key}={job.config[key]} is not a whole step: {listing(faults, 3)}."
        yield problem(message, "Name an earlier one, or set trainer.resume_mode=auto.", "checkpoint-incomplete")
    elif misfit := _misfit(job, step):
        yield misfit
    else:
        yield from _bring(job, nodes, step)
        yield from _put_away(job, nodes, folder, step.number)


def _put_away(job: Job, nodes: Nodes, folder: Path, start: int, *, always: bool = False) -> Iterator[Finding]:
    if (job.saves or always) and (later := [number for number in steps.numbers(nodes, folder) if number > start]):
        shelf = folder / f"earlier-{time.strftime('%Y%m%d-%H%M%S')}"
        for node in nodes.all:
            nodes.on(node, disk.put_away, folder, later, shelf)
        origin = f"step {start}" if start else "scratch"
        yield warning(
            f"Training starts from {origin}, as asked, beside step {later[0]}.", f"Later steps are now in {shelf}."
        )


def _contents(job: Job) -> Contents:
    asked = {role.rpartition(".")[2]: job.config[f"{role}.checkpoint.load_contents"] for role in job.trained}
    return {role: list(steps.KINDS) if kinds is None else kinds for role, kinds in asked.items()}


def _faults(job: Job, step: Step, *, may_lack_data: bool) -> list[str]:
    needs_data = not may_lack_data or "data.pt" in step.cut_short
    return step.faults([*steps.shards(_contents(job), step.world(job.world)), *["data.pt"] * needs_data])


def _misfit(job: Job, step: Step) -> Finding | None:
    if (saved_by := step.world(job.world)) == job.world:
        return None
    merge = f"python -m verl.model_merger merge --backend fsdp --local_dir {step.folder}/actor --target_dir MODEL"
    return problem(
        f"{step.folder} was saved with a world size of {count(saved_by, 'GPU')}, and this job has {job.world}.",
        f"Resume on {saved_by}. Or run `{merge}`, and train from that MODEL without the optimiser's state. {_AFRESH}",
        "checkpoint-world-size",
    )


def _set_aside(nodes: Nodes, folder: Path, broken: dict[int, str], sequel: str) -> Iterator[Finding]:
    for node in nodes.all if broken else ():  # one by one, since they may share the folder
        nodes.on(node, disk.set_aside, folder, list(broken))
    for number, faults in broken.items():
        message = f"Step {number} is not whole: {faults}. {sequel}"
        yield warning(
            message, f"What there is of it stays in {folder}/incomplete_step_{number} until it is saved again."
        )


def _bring(job: Job, nodes: Nodes, step: Step) -> Iterator[Finding]:
    contents = _contents(job)
    controllers = [name for name in step.intact if name.partition("/")[0] not in disk.ROLES]
    parcels = [
        step.parcel(name, node)
        for node in nodes.all
        for name in (*controllers, *steps.shards(contents, job.world, _ranks_on(job, nodes, node)))
        if not step.is_on(node, name)
    ]
    carrying = (
        f", after carrying {count(len(parcels), 'file')} ({gigabytes(sum(p.size for p in parcels))}) between nodes"
    )
    say_now(f"resuming from {step.folder}, which is whole{carrying if parcels else ''}")
    nodes.carry(parcels)
    if "model" not in contents["actor"]:
        yield warning(
            "The checkpoint's load_contents has no `model`, so the steps go on, but the weights start afresh."
        )


def _ranks_on(job: Job, nodes: Nodes, node: Node) -> Collection[int]:
    """All of them, unless the trainer fills the cluster and so leaves Ray no choice."""
    each = job.gpus_per_node
    if not node.gpus:
        return ()
    if len(nodes.with_gpus) != job.nodes or any(other.gpus // each != 1 for other in nodes.with_gpus):
        return range(job.world)
    first = nodes.with_gpus.index(node) * each
    return range(first, first + each)

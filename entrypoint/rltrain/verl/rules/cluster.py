"""The GPUs and CPUs that the job asks for, against those that there are."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rlboot.specs.findings import Finding, problem, warning
from rlboot.trainers.verl import CPUS_PER_GPU
from rlboot.util.wording import count
from rltrain.verl.config import NotACountError
from rltrain.verl.job import Job


def refitted(job: Job) -> Job:
    """The job, on as many GPUs as it will have to use."""
    gpus = job.place.gpus
    with suppress(NotACountError):
        is_a_misfit = _lacks_gpus(job) or (_idle_nodes(job) and not job.place.is_borrowed)
        if is_a_misfit and gpus and not job.gpus_in_other_pools and "cluster" not in job.place.skip:
            return replace(job, shape=(len(gpus), min(job.gpus_per_node, *gpus)))
    return job


def _gpus(job: Job) -> Iterator[Finding]:
    gpus, others = job.place.gpus, job.gpus_in_other_pools
    asked = f"trainer.nnodes={job.nodes} x trainer.n_gpus_per_node={job.gpus_per_node} is {count(job.world, 'GPU')}"
    asked += f", and other pools take {others}" if others else ""
    has = f"the cluster has {count(len(gpus), 'node')} of {' or '.join(map(str, sorted({*gpus} or {0})))}"
    fitting = f"trainer.nnodes={len(gpus)} and trainer.n_gpus_per_node={min(gpus, default=0)}"
    fix = (
        "Give each pool nodes of its own."
        if others
        else f"Set {fitting}, or run on {count(job.nodes, 'node')} of {job.gpus_per_node}."
    )
    if _lacks_gpus(job):
        yield problem(f"{asked}, but {has}.", fix, "unschedulable")
    elif idle := _idle_nodes(job):
        message = f"{asked}, but {has}: {count(idle, 'node')} would do nothing."
        yield problem(message, fix, is_certain=not job.place.is_borrowed)
    elif spare := sum(gpus) - job.world - others:
        yield warning(f"{asked}, but {has}: {count(spare, 'GPU')} will do nothing.", fix)


def _cpus(job: Job) -> Iterator[Finding]:
    """rlboot gives its own Ray enough. With fewer, verl waits for ever and says nothing."""
    if not (nodes := job.place.nodes) or _lacks_gpus(job) or job.place.gpus != tuple(n.gpus for n in nodes.with_gpus):
        return
    on_each = CPUS_PER_GPU * job.gpus_per_node
    units = job.config["transfer_queue.backend.SimpleStorage.num_data_storage_units"] + 1
    needed, there = on_each * job.nodes + units * job.is_default_trainer, sum(node.cpus for node in nodes.all)
    places = sum(min(node.gpus // job.gpus_per_node, node.cpus // on_each) for node in nodes.all)
    if places < job.nodes or there < needed:
        message = f"verl needs {on_each} of Ray's CPUs on each node, and {needed} in all. Ray has {there:g}."
        yield problem(
            message, f"Start Ray with --num-cpus={on_each + units + 1}: they need not be real.", "unschedulable"
        )


def _lacks_gpus(job: Job) -> bool:
    gpus = job.place.gpus
    return (
        sum(each // job.gpus_per_node for each in gpus) < job.nodes or sum(gpus) < job.world + job.gpus_in_other_pools
    )


def _idle_nodes(job: Job) -> int:
    fit = sum(each >= job.gpus_per_node for each in job.place.gpus)
    return 0 if job.gpus_in_other_pools else max(0, fit - job.nodes)


RULES = (_gpus, _cpus)

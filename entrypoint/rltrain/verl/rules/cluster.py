"""The GPUs and CPUs that the job asks for, against those that the cluster has."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rlboot.specs.findings import Finding, problem, warning
from rlboot.trainers.verl import CPUS_PER_GPU
from rlboot.util.wording import count
from rltrain.verl.config import NotACountError
from rltrain.verl.run import VerlRun


def resized(run: VerlRun) -> VerlRun:
    """The run, with a shape that fits the cluster."""
    gpus = run.cluster.gpus
    with suppress(NotACountError):
        is_mismatched = _lacks_gpus(run) or (_idle_nodes(run) and not run.cluster.is_borrowed)
        if is_mismatched and gpus and not run.gpus_in_other_pools and "cluster" not in run.cluster.skip:
            return replace(run, shape=(len(gpus), min(run.gpus_per_node, *gpus)))
    return run


def _gpus(run: VerlRun) -> Iterator[Finding]:
    gpus, others = run.cluster.gpus, run.gpus_in_other_pools
    asked = f"trainer.nnodes={run.nodes} x trainer.n_gpus_per_node={run.gpus_per_node} is {count(run.world, 'GPU')}"
    asked += f", and other pools take {others}" if others else ""
    has = f"the cluster has {count(len(gpus), 'node')} of {' or '.join(map(str, sorted({*gpus} or {0})))}"
    fitting = f"trainer.nnodes={len(gpus)} and trainer.n_gpus_per_node={min(gpus, default=0)}"
    fix = (
        "Give each pool nodes of its own."
        if others
        else f"Set {fitting}, or run on {count(run.nodes, 'node')} of {run.gpus_per_node}."
    )
    if _lacks_gpus(run):
        yield problem(f"{asked}, but {has}.", fix, "unschedulable")
    elif idle := _idle_nodes(run):
        message = f"{asked}, but {has}: {count(idle, 'node')} would be idle."
        yield problem(message, fix, is_certain=not (run.cluster.is_borrowed or run.may_have_unknown_pools))
    elif spare := sum(gpus) - run.world - others:
        yield warning(f"{asked}, but {has}: {count(spare, 'GPU')} will be idle.", fix)


def _own_ray(run: VerlRun) -> Iterator[Finding]:
    if run.config[key := "ray_kwargs.ray_init.address"] == "local" and (others := len(run.cluster.gpus) - 1) > 0:
        yield problem(f"{key}=local starts a Ray of one node: {count(others, 'node')} would be idle.", "Remove it.")


def _cpus(run: VerlRun) -> Iterator[Finding]:
    """rlboot gives its own Ray cluster enough CPUs. With fewer, verl hangs without a message."""
    if (
        not (nodes := run.cluster.nodes)
        or _lacks_gpus(run)
        or run.cluster.gpus != tuple(n.gpus for n in nodes.with_gpus)
    ):
        return
    on_each = CPUS_PER_GPU * run.gpus_per_node
    units = (run.config["transfer_queue.backend.SimpleStorage.num_data_storage_units"] or 0) + 1
    needed, there = on_each * run.nodes + units * run.is_default_trainer, sum(node.cpus for node in nodes.all)
    places = sum(min(node.gpus // run.gpus_per_node, node.cpus // on_each) for node in nodes.all)
    if places < run.nodes or there < needed:
        message = f"verl needs {on_each} of Ray's CPUs on each node, and {needed} in all. Ray has {there:g}."
        yield problem(
            message,
            f"Start Ray with --num-cpus={on_each + units + 1}: the node need not have that many.",
            "unschedulable",
        )


def _lacks_gpus(run: VerlRun) -> bool:
    gpus = run.cluster.gpus
    return (
        sum(each // run.gpus_per_node for each in gpus) < run.nodes or sum(gpus) < run.world + run.gpus_in_other_pools
    )


def _idle_nodes(run: VerlRun) -> int:
    fit = sum(each >= run.gpus_per_node for each in run.cluster.gpus)
    return 0 if run.gpus_in_other_pools else max(0, fit - run.nodes)


RULES = (_gpus, _own_ray, _cpus)

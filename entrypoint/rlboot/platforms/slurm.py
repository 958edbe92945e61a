"""Slurm, with one task on each node of an `srun` step."""

import itertools
import math
import re

from rlboot.platforms.base import (
    CORRECT_OR_OVERRIDE,
    MOST_NODES,
    Cluster,
    Platform,
    Problems,
    Surroundings,
    checked_hosts,
    checked_rank,
    checked_size,
    disagreement,
)
from rlboot.specs.verdict import UsageError

_STEP, _ALLOCATION = "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"
_ONE_TASK = "Start rlboot with `srun --ntasks-per-node=1`."
_BRACKETS = re.compile(r"\[([^][]*)\]")
_ENTRY = re.compile(r"(?:\[[^][]*\]|[^,])+")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_MAX_BRACKETS = 16


def read(around: Surroundings) -> Cluster:
    source = around.first_set(_STEP, _ALLOCATION)
    if source is None:
        raise UsageError(f"SLURM_JOB_ID is set, but neither {_STEP} nor {_ALLOCATION} is.", _ONE_TASK)
    hosts = checked_hosts(expand(around.text(source), source), source)
    if source == _ALLOCATION and len(hosts) > 1:
        message = f"{_ALLOCATION} has {len(hosts)} nodes, but {_STEP} is not set: a batch script runs on one node only."
        raise UsageError(message, _ONE_TASK)
    with Problems() as problems:
        if (stated := around.optional_number("SLURM_STEP_NUM_NODES", problems)) not in (None, len(hosts)):
            problems.add(disagreement("SLURM_STEP_NUM_NODES", stated, source, f"{len(hosts)} nodes"))
        around.refuse_several_processes("SLURM_LOCALID", _ONE_TASK, problems)
        if (tasks := around.optional_number("SLURM_STEP_NUM_TASKS", problems) or 0) > len(hosts):
            message = f"SLURM_STEP_NUM_TASKS is {tasks}, but {source} has only {len(hosts)} nodes."
            problems.add(UsageError(message, _ONE_TASK))
        rank = _rank(around, hosts, source)
    # Each component of a heterogeneous job has its own id, so the nodes share none.
    job = "" if around.get("SLURM_HET_SIZE") else around.get("SLURM_JOB_ID") or ""
    head, deadline = around.get("RLBOOT_HEAD") or hosts[0], around.unix_time("SLURM_JOB_END_TIME")
    return Cluster(len(hosts), rank, head, hosts, job, sized_by=source, deadline=deadline)


def expand(hostlist: str, source: str) -> list[str]:
    """`a[08-10],b` is a08, a09, a10 and b. Containers have no `scontrol` to ask."""
    hosts: list[str] = []
    if re.search(r"[][]", _BRACKETS.sub("", hostlist)):
        raise UsageError(f"{source} has unbalanced brackets.", "Pass it to the container exactly as Slurm set it.")
    for entry in _ENTRY.findall(hostlist):
        parts = _BRACKETS.split(entry.strip())
        if len(parts) > 2 * _MAX_BRACKETS:
            raise UsageError(f"{source} has a name with more than {_MAX_BRACKETS} brackets.", CORRECT_OR_OVERRIDE)
        choices = [_numbers(part, source) if index % 2 else [part] for index, part in enumerate(parts)]
        checked_size(len(hosts) + math.prod(map(len, choices)), source)
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str, source: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        match = _RANGE.fullmatch(item)
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise UsageError(
                f"{source} has {item[:40]!r}, which is not a number or an ascending range.", CORRECT_OR_OVERRIDE
            )
        if len(numbers) + last - first >= MOST_NODES:
            checked_size(len(numbers) + last - first + 1, source)
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers


def _rank(around: Surroundings, hosts: tuple[str, ...], source: str) -> int:
    # The name wins, because in a heterogeneous step SLURM_NODEID does not follow the list's order.
    if name := around.get("SLURMD_NODENAME"):
        if name not in hosts:
            raise UsageError(f"SLURMD_NODENAME is {name}, which {source} does not list.", "Unset whichever is stale.")
        return hosts.index(name)
    if around.get("SLURM_NODEID"):
        return checked_rank(around.number("SLURM_NODEID"), "SLURM_NODEID", len(hosts), source)
    if (label := around.hostname.partition(".")[0]) in hosts:
        return hosts.index(label)
    if len(hosts) == 1:
        return 0
    raise UsageError(
        f"Neither SLURMD_NODENAME nor SLURM_NODEID is set, and {source} does not list this host, {label}.",
        "Pass Slurm's variables on to the container.",
    )


PLATFORM = Platform(
    "slurm",
    ("SLURM_JOB_ID", _ALLOCATION, _STEP),
    read,
    f"The nodes are `{_STEP}`, and the first is the head. The rank comes from `SLURMD_NODENAME`, else"
    " `SLURM_NODEID`, else the host's name. `RLBOOT_HEAD` gives the head's address, if its name does not resolve.",
)

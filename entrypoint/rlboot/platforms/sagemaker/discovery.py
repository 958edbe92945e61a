"""Amazon SageMaker training jobs, and its SDK's local mode."""

import re
from typing import Any

from rlboot.platforms.base import (
    CORRECT_OR_OVERRIDE,
    Cluster,
    Platform,
    Problems,
    Surroundings,
    checked_hosts,
    disagreement,
    json_object,
    parse_json,
)
from rlboot.platforms.sagemaker.contract import SageMaker
from rlboot.specs import folders
from rlboot.specs.verdict import UsageError
from rlboot.util.wording import listing

RESOURCE_CONFIG = "/opt/ml/input/config/resourceconfig.json"
_GPU_TYPE = re.compile(r"ml\.[gp][0-9]")


def read(around: Surroundings) -> Cluster:
    config, hosts_source, current_source = _configuration(around)
    current = str(config.get("current_host") or "").strip()
    with Problems() as problems:
        if not current:
            problems.add(UsageError(f"{current_source} is missing.", CORRECT_OR_OVERRIDE))
        elif (named := around.get("SM_CURRENT_HOST")) not in (None, current):
            problems.add(disagreement("SM_CURRENT_HOST", named, current_source, current))
        hosts = sorted(checked_hosts(config.get("hosts"), hosts_source), key=_natural_key)
        if around.get("SM_HOSTS") and set(listed := _sm_hosts(around)) != set(hosts):
            problems.add(disagreement("SM_HOSTS", listing(listed), hosts_source, listing(hosts)))
        if current and current not in hosts:
            message = f"{current_source} is {current!r}, which {hosts_source} does not list."
            problems.add(UsageError(message, "Correct one of them."))
    head = min(_head_candidates(config.get("instance_groups") or [], hosts), key=_natural_key)
    ranked = (head, *(host for host in hosts if host != head))
    return Cluster(
        nodes=len(ranked),
        rank=ranked.index(current),
        head=head,
        hosts=ranked,
        job=around.get("TRAINING_JOB_NAME") or "",
        interface=str(config.get("network_interface_name") or "").strip() or None,
        sized_by=hosts_source,
        output=folders.OUTPUT,
        deadline=around.unix_time("SAGEMAKER_CURRENT_CAPACITY_BLOCK_EXPIRATION_TIMESTAMP"),
    )


def _configuration(around: Surroundings) -> tuple[dict[str, Any], str, str]:
    """The resource configuration, and what to call its host list and its current host in an error."""
    if around.has_file(RESOURCE_CONFIG):
        source, config = RESOURCE_CONFIG, around.json_file(RESOURCE_CONFIG, RESOURCE_CONFIG)
    elif text := around.get("SM_RESOURCE_CONFIG"):
        source, config = "SM_RESOURCE_CONFIG", parse_json(text, "SM_RESOURCE_CONFIG")
    elif around.first_set("SM_HOSTS", "SM_CURRENT_HOST"):
        around.require("SM_HOSTS", "SM_CURRENT_HOST")
        return (
            {"hosts": _sm_hosts(around), "current_host": around.get("SM_CURRENT_HOST")},
            "SM_HOSTS",
            "SM_CURRENT_HOST",
        )
    else:
        raise UsageError(
            f"TRAINING_JOB_ARN is set, but {RESOURCE_CONFIG} is missing.", "Mount that file, or unset TRAINING_JOB_ARN."
        )
    return json_object(config, source), f"hosts in {source}", f"current_host in {source}"


def _sm_hosts(around: Surroundings) -> tuple[str, ...]:
    """SM_HOSTS as JSON, as a Python list, or with bare commas."""
    text = around.text("SM_HOSTS")
    items = [item.strip() for item in (text[1:-1] if text[0] + text[-1] == "[]" else text).split(",") if item.strip()]
    quoted = [item[1:-1] for item in items if item[0] + item[-1] in ('""', "''")]
    if 0 < len(quoted) < len(items):
        raise UsageError(f"SM_HOSTS is {text[:80]!r}, which is not a list of hosts.", 'Write ["algo-1","algo-2"].')
    return checked_hosts(quoted or items, "SM_HOSTS")


def _head_candidates(groups: object, hosts: list[str]) -> list[str]:
    """The head should have GPUs, since it is where the trainer starts."""
    if not isinstance(groups, list):
        raise UsageError("instance_groups in the resource configuration is not a list.", CORRECT_OR_OVERRIDE)
    by_name: list[str] = []
    by_type: list[str] = []
    for group in (json_object(entry, "An entry of instance_groups") for entry in groups):
        members = list(checked_hosts(group.get("hosts"), "hosts in instance_groups"))
        if unlisted := [member for member in members if member not in hosts]:
            raise UsageError(f"instance_groups lists {unlisted[0]}, which is not in hosts.", "Correct one of them.")
        if str(group.get("instance_group_name")).strip() == "gpu_group":
            by_name = by_name or members
        if _GPU_TYPE.match(str(group.get("instance_type")).strip()):
            by_type = by_type or members
    return by_name or by_type or hosts


def _natural_key(host: str) -> tuple[list[int | str], str]:
    """Sorts algo-2 before algo-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]{1,18})", host))], host


PLATFORM = Platform(
    "sagemaker",
    (RESOURCE_CONFIG, "SM_RESOURCE_CONFIG", "SM_HOSTS", "SM_CURRENT_HOST", "TRAINING_JOB_ARN"),
    read,
    "Read from that file, else `SM_RESOURCE_CONFIG`, else `SM_HOSTS` with `SM_CURRENT_HOST`. The head is the first host"
    " of the instance group `gpu_group`, else of the first group with GPUs, else of the whole job.",
    contract=SageMaker,
)

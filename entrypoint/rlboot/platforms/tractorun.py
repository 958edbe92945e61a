"""tractorun, on YTsaurus. Its configuration holds a client token, so no value from it is ever quoted."""

import os
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

from rlboot import probes
from rlboot.platforms.base import (
    Cluster,
    Contract,
    Platform,
    Problems,
    Surroundings,
    checked_rank,
    checked_size,
    disagreement,
    json_object,
    parse_json,
)
from rlboot.specs import folders
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import UsageError
from rlboot.system.processes import Processes

VAULT_PREFIX = "ENV_"
_SECONDS_TO_REPORT = 60
_CONFIG = "the file that TRACTO_CONFIG names"


class HeadUnknownError(UsageError):
    """Only a call to tractorun's own library, made on every node, reveals the head."""


def read(around: Surroundings) -> Cluster:
    content = around.json_file(around.text("TRACTO_CONFIG"), _CONFIG)
    # tractorun encodes it twice: the file holds a JSON string, whose content is the object.
    config = json_object(parse_json(content, _CONFIG) if isinstance(content, str) else content, _CONFIG)
    mesh = json_object(config.get("mesh"), f"mesh, with node_count and process_per_node, in {_CONFIG}")
    with Problems() as problems:
        with problems.noted():
            if _number(mesh, "process_per_node") != 1:
                raise UsageError(f"process_per_node is not 1 in {_CONFIG}.", "Make it 1: Ray starts the others.")
        nodes = checked_size(_number(mesh, "node_count"), "node_count")
    rank = _number(config, "node_index") if nodes > 1 or "node_index" in config else 0
    checked_rank(rank, "node_index", nodes, "node_count")
    if around.get("NODE_RANK") and around.number("NODE_RANK") != rank:
        raise disagreement("NODE_RANK", around.get("NODE_RANK"), f"node_index in {_CONFIG}", rank)
    if nodes > 1 and not around.get("MASTER_ADDR"):
        raise HeadUnknownError("MASTER_ADDR is not set.", "rlboot asks tractorun for it when it runs a job.")
    return Cluster(
        nodes,
        rank,
        around.get("MASTER_ADDR"),
        job=str(config.get("operation_id") or ""),
        sized_by=f"node_count in {_CONFIG}",
    )


def open_vault(env: MutableMapping[str, str]) -> None:
    """Give the secrets that `rlbake submit` put in YTsaurus's vault their own names back."""
    for name in [name for name in env if name.startswith(f"YT_SECURE_VAULT_{VAULT_PREFIX}")]:
        env[name.removeprefix(f"YT_SECURE_VAULT_{VAULT_PREFIX}")] = env.pop(name)


class Tractorun(Contract):
    """YTsaurus starts a job in a sandbox of its own."""

    async def prepare(self, cluster: Cluster, facts: Facts, env: dict[str, str], processes: Processes) -> None:
        if not cluster.head:  # a single node, which had no need to ask. The client shows no output until it has.
            await probes.run(processes, env, _SECONDS_TO_REPORT, "tractorun_head")
        with suppress(OSError):
            if any(folders.CODE.iterdir()):
                os.chdir(folders.CODE)


def _number(holder: dict[str, Any], key: str) -> int:
    text = str(holder.get(key)).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise UsageError(f"{key} is missing from {_CONFIG}, or is not a whole number.", "Launch with tractorun.")
    return int(text)


PLATFORM = Platform(
    "tractorun",
    ("TRACTO_CONFIG",),
    read,
    "`mesh.node_count` and `node_index` in that file. The head is `MASTER_ADDR`, which rlboot gets from tractorun."
    " The link then uses the port that YTsaurus has reserved there, unless you set `RLBOOT_PORT`.",
    contract=Tractorun,
)

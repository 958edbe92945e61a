"""Decide what each node's container is given. Nothing here touches Docker."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlbake.container_flags import Volume
from rlboot.platforms.sagemaker.discovery import RESOURCE_CONFIG
from rlboot.specs.folders import CHECKPOINTS, CODE, MODEL, OUTPUT

VERL_DEFAULT_CHECKPOINTS = CODE / "checkpoints"


@dataclass(frozen=True)
class Request:
    image: str
    command: Sequence[str]
    out: Path
    nodes: int = 1
    platform: str = "manual"
    rehearse: bool = False
    offline: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    volumes: Sequence[Volume] = ()
    uses_gpus: bool = True
    quiet: bool = False  # the nodes' output goes only to their logs

    @property
    def checkpoints(self) -> Path:
        """Where the recipes save."""
        return CODE / (self.env.get("CHECKPOINTS") or CHECKPOINTS)

    @property
    def model(self) -> Path:
        return CODE / (self.env.get("RLBOOT_MODEL_DIR") or MODEL)

    def is_on_node_disk(self, folder: Path) -> bool:
        """False for a folder that one of the user's own mounts already keeps."""
        return not any(folder.is_relative_to(volume.destination) for volume in self.volumes)


@dataclass(frozen=True)
class NodePlan:
    name: str
    env: Mapping[str, str]
    files: Mapping[str, str]
    gpus: Sequence[str]


@dataclass(frozen=True)
class EmulatedPlatform:
    """How a platform names its nodes, and the variables and files that give each node its rank."""

    host: Callable[[int], str]
    describe: Callable[[list[str], int], tuple[dict[str, str], dict[str, str]]]


def _manual(hosts: list[str], rank: int) -> tuple[dict[str, str], dict[str, str]]:
    return {"RLBOOT_NODES": str(len(hosts)), "RLBOOT_RANK": str(rank), "RLBOOT_HEAD": hosts[0]}, {}


def _sagemaker(hosts: list[str], rank: int) -> tuple[dict[str, str], dict[str, str]]:
    config = {"current_host": hosts[rank], "hosts": sorted(hosts), "network_interface_name": "eth0"}
    return {"TRAINING_JOB_NAME": "rlbake-run"}, {RESOURCE_CONFIG: json.dumps(config)}


PLATFORMS = {
    "manual": EmulatedPlatform(lambda rank: f"node-{rank}", _manual),
    "sagemaker": EmulatedPlatform(lambda rank: f"algo-{rank + 1}", _sagemaker),
}


def plan(request: Request, gpus: Sequence[str], token: str) -> list[NodePlan]:
    """The host's GPUs are divided evenly. With fewer GPUs than nodes, the last nodes have none."""
    platform = PLATFORMS[request.platform]
    hosts = [platform.host(rank) for rank in range(request.nodes)]
    share = 0 if request.rehearse or not request.uses_gpus else max(1, len(gpus) // request.nodes)
    nodes = []
    for rank, host in enumerate(hosts):
        identity, files = platform.describe(hosts, rank)
        own_gpus = gpus[rank * share : (rank + 1) * share]
        env = {"RLBOOT_TOKEN": token, "RLBOOT_OUTPUT": str(OUTPUT), **identity, **request.env}
        if request.rehearse:
            env["RLBOOT_REHEARSE"] = "1"
        if not own_gpus:
            env["NVIDIA_VISIBLE_DEVICES"] = "void"  # where NVIDIA's is the default runtime, it would pass them all
        nodes.append(NodePlan(host, env, files, own_gpus))
    return nodes

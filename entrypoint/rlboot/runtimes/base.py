"""What a runtime is, and the variables that every runtime gives a job."""

from collections.abc import Sequence
from typing import Protocol

from rlboot.specs.verdict import Verdict
from rlboot.state import Attempt
from rlboot.system.network import LOOPBACK


class Runtime(Protocol):
    """One attempt's distributed engine, on one node. The agent calls these three, in this order, on every node."""

    async def start(self) -> None:
        """Make this node ready for the job. It begins while others are still joining: see `attempt.gathered`."""

    async def run(self) -> Verdict | None:
        """Run this node's part of the job. The head returns the job's ending, and a worker None."""

    async def stop(self, verdict: Verdict) -> bool:
        """Stop the job here, also if the two above were cancelled. Returns whether this node surely did nothing."""


def node_variables(attempt: Attempt) -> dict[str, str]:
    head = attempt.node.cluster.head or attempt.node.facts.address or LOOPBACK
    return {"RLBOOT_NODES": str(attempt.nodes or 1), "RLBOOT_RANK": str(attempt.rank), "RLBOOT_HEAD": head}


def gpu_variables(gpus_by_node: Sequence[int]) -> dict[str, str]:
    gpus = [number for number in gpus_by_node if number]
    return {"RLBOOT_GPU_NODES": str(len(gpus)), "RLBOOT_GPUS_PER_NODE": str(min(gpus, default=0))}

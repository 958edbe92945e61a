"""Kubeflow Trainer's torch policy, and PyTorchJob."""

from rlboot.platforms.base import Cluster, Platform, Problems, Surroundings
from rlboot.specs.verdict import UsageError

_HEADS = ("PET_MASTER_ADDR", "MASTER_ADDR")


def read(around: Surroundings) -> Cluster:
    least, colon, most = (around.get("PET_NNODES") or "").partition(":")
    with Problems() as problems:
        if colon:
            if least.strip() != most.strip():
                problems.add(
                    UsageError(f"PET_NNODES is {least}:{most}, an elastic range.", "Give the job a fixed size.")
                )
            around = around.with_value("PET_NNODES", most)
        return around.numbered("PET_NNODES", "PET_NODE_RANK", around.first_set(*_HEADS) or " or ".join(_HEADS))


PLATFORM = Platform(
    "kubeflow",
    ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR"),
    read,
    "Those three. `MASTER_ADDR` may stand in for the last.",
)

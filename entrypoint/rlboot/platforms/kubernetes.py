"""Kubernetes: Kubeflow Trainer's torch policy and PyTorchJob, LeaderWorkerSet, and an Indexed Job or JobSet."""

from rlboot.platforms.base import Cluster, Platform, Problems, Surroundings
from rlboot.specs.verdict import UsageError

_HEADS = ("PET_MASTER_ADDR", "MASTER_ADDR")
_INDEX, _OFFSET = "JOB_COMPLETION_INDEX", "RLBOOT_RANK_OFFSET"
_LWS = ("LWS_GROUP_SIZE", "LWS_WORKER_INDEX", "LWS_LEADER_ADDRESS")


def _read_kubeflow(around: Surroundings) -> Cluster:
    least, colon, most = (around.get("PET_NNODES") or "").partition(":")
    with Problems() as problems:
        if colon:
            if least.strip() != most.strip():
                problems.add(
                    UsageError(f"PET_NNODES is {least}:{most}, an elastic range.", "Give the job a fixed size.")
                )
            around = around.with_value("PET_NNODES", most)
        return around.numbered("PET_NNODES", "PET_NODE_RANK", around.first_set(*_HEADS) or " or ".join(_HEADS))


def _read_indexed_job(around: Surroundings) -> Cluster:
    rank = _INDEX
    if around.get(_OFFSET):  # each Job of a JobSet counts from 0
        rank = f"{_INDEX} plus {_OFFSET}"
        around = around.with_value(rank, around.number(_INDEX) + around.number(_OFFSET))
    return around.numbered("RLBOOT_NODES", rank, "RLBOOT_HEAD")


KUBEFLOW = Platform(
    "kubeflow",
    ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR"),
    _read_kubeflow,
    "Those three. `MASTER_ADDR` may stand in for the last.",
)
LEADER_WORKER_SET = Platform("lws", _LWS, lambda around: around.numbered(*_LWS), "Those three.")
INDEXED_JOB = Platform(
    "indexed-job",
    (_INDEX,),
    _read_indexed_job,
    f"That is the rank, plus any `{_OFFSET}`. You set `RLBOOT_NODES` and `RLBOOT_HEAD`.",
)

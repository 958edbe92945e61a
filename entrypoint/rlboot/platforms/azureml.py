"""Azure Machine Learning, with `distribution: pytorch` and one process on each node."""

from rlboot.platforms.base import Cluster, Platform, Problems, Surroundings, disagreement
from rlboot.specs.verdict import UsageError

_SIZES = ("AZUREML_NODE_COUNT", "WORLD_SIZE")
_FIX = "Use `distribution: {type: pytorch, process_count_per_instance: 1}`."


def read(around: Surroundings) -> Cluster:
    with Problems() as problems:
        around.refuse_several_processes("LOCAL_RANK", _FIX, problems)
        nodes, processes = (around.optional_number(name, problems) for name in _SIZES)
        if None not in (nodes, processes) and nodes != processes:
            problems.add(disagreement(_SIZES[0], nodes, _SIZES[1], processes, _FIX))
        if (around.optional_number("OMPI_COMM_WORLD_SIZE", problems) or 0) > 1 and not around.get("NODE_RANK"):
            problems.add(UsageError("OMPI_COMM_WORLD_SIZE is above 1, but NODE_RANK is not set.", _FIX))
        if not around.first_set(*_SIZES, "NODE_RANK", "MASTER_ADDR") and around.get("RANK") in (None, "0"):
            return Cluster(nodes=1, rank=0, head=None)
        size = around.first_set(*_SIZES) or " or ".join(_SIZES)
        return around.numbered(size, "NODE_RANK", "MASTER_ADDR", job=around.get("AZUREML_RUN_ID") or "")


PLATFORM = Platform(
    "azureml",
    ("AZUREML_RUN_ID", "AZUREML_NODE_COUNT"),
    read,
    "`AZUREML_NODE_COUNT` (else `WORLD_SIZE`), `NODE_RANK` and `MASTER_ADDR`.",
)

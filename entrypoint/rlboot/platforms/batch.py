"""AWS Batch multi-node parallel jobs, whose main node need not have index 0."""

from rlboot.platforms.base import Cluster, Platform, Problems, Surroundings, checked_rank, checked_size

_SIZE, _INDEX, _MAIN = "AWS_BATCH_JOB_NUM_NODES", "AWS_BATCH_JOB_NODE_INDEX", "AWS_BATCH_JOB_MAIN_NODE_INDEX"
_ADDRESS = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"


def read(around: Surroundings) -> Cluster:
    with Problems() as problems:
        nodes, index, main = (around.optional_number(name, problems) for name in (_SIZE, _INDEX, _MAIN))
        if nodes != 1:
            with problems.noted():
                around.require(_SIZE, _INDEX, _MAIN)
        for name, value in ((_INDEX, index), (_MAIN, main)):
            with problems.noted():
                if nodes is not None:
                    checked_rank(value or 0, name, checked_size(nodes, _SIZE), _SIZE)
    index, main = index or 0, main or 0
    rank = 0 if index == main else index + (index < main)
    head = around.text(_ADDRESS) if rank else around.get(_ADDRESS)  # the main node is not told its own
    return Cluster(nodes, rank, head, job=(around.get("AWS_BATCH_JOB_ID") or "").partition("#")[0], sized_by=_SIZE)


PLATFORM = Platform("batch", (_SIZE, _INDEX, _MAIN), read, f"Those three, and `{_ADDRESS}`. The main node is rank 0.")

"""demands.py: list the tasks, actors and placement groups for which Ray has found no room."""

import os
from collections.abc import Iterator

from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

from rlboot.probes import answer

_SECONDS_ALLOWED = 5


def pending() -> Iterator[str]:
    reply = GcsClient(address=os.environ["RAY_ADDRESS"]).get_cluster_resource_state(timeout_s=_SECONDS_ALLOWED)
    state = GetClusterResourceStateReply.FromString(reply).cluster_resource_state
    for demand in state.pending_resource_requests:
        yield f"{demand.count} x {dict(demand.request.resources_bundle)}"
    for group in state.pending_gang_resource_requests:
        yield f"a placement group of {[dict(request.resources_bundle) for request in group.requests]}"


if __name__ == "__main__":
    answer([demand[:300] for demand in pending()][:100])

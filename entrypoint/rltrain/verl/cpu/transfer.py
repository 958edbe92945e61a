"""A stand-in for NCCL between a trainer and a rollout that has nodes of its own. The weights go through Ray."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from verl.checkpoint_engine.base import CheckpointEngine, CheckpointEngineRegistry

from rltrain.verl.cpu.rollout import load_into


@CheckpointEngineRegistry.register("cpu")
class RayTransfer(CheckpointEngine):
    """The trainer's first rank gives the weights straight to each replica's server, so the receivers get none."""

    def __init__(self, **_unused: object) -> None:
        self._replicas = 0

    @classmethod
    def build_topology(cls, senders: int, receivers: int, _metadata: object) -> tuple[dict[str, list[int]], ...]:
        return {"replicas": [receivers] + [0] * (senders - 1)}, {"replicas": [0] * receivers}

    def init_process_group(self, replicas: int) -> None:
        self._replicas = replicas

    async def send_weights(self, weights: Iterable[tuple[str, Any]], global_steps: int | None = None) -> None:
        await load_into(range(self._replicas), weights, global_steps)

    async def receive_weights(self, global_steps: int | None = None) -> AsyncIterator[tuple[str, Any]]:
        nothing: tuple[tuple[str, Any], ...] = ()
        for weight in nothing:
            yield weight

    def prepare(self) -> None:
        """There is no buffer to allocate."""

    def finalize(self) -> None:
        """There is no buffer to free."""

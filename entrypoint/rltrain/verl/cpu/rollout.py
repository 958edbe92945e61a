"""A stand-in for vLLM or SGLang: one Ray actor for each replica, fed by the trainer's own weights."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from transformers import AutoModelForCausalLM
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

from rltrain.verl.cpu.sampling import Response, Sampling, sample

_LARGEST_BATCH = 32
_SECONDS_TO_FILL_A_BATCH = 0.05


class Server:
    def __init__(self, config: Any, model_config: Any, seed: int) -> None:
        torch.manual_seed(seed)
        model_config = omega_conf_to_dataclass(model_config)
        # The weights start out random, so a weight sync that does not work shows as no learning.
        self._model = AutoModelForCausalLM.from_config(
            model_config.hf_config, attn_implementation="sdpa", dtype=torch.float32
        ).eval()
        self._model.config.use_cache = True
        self._weights = self._model.state_dict()
        self._loaded: set[str] = set()
        self._max_tokens = config.response_length
        self._stop_tokens = frozenset() if config.ignore_eos else _end_tokens(model_config)
        self._step: int | None = None
        self._waiting: dict[Sampling, list[tuple[list[int], asyncio.Future[Response]]]] = {}

    async def load_weight(self, name: str, tensor: Any) -> None:
        self._weights[name].copy_(tensor)
        self._loaded.add(name)

    async def finish_loading(self, step: int | None) -> None:
        if missing := self._weights.keys() - self._loaded:
            raise KeyError(f"The trainer did not send {sorted(missing)}")
        self._step, self._loaded = step, set()

    async def generate(self, prompt_ids: list[int], sampling_params: Mapping[str, Any], **_unused: object) -> Any:
        how = Sampling.from_verl(sampling_params, self._max_tokens, self._stop_tokens)
        loop = asyncio.get_running_loop()
        if how not in self._waiting:
            loop.call_later(_SECONDS_TO_FILL_A_BATCH, self._answer, how)
        future: asyncio.Future[Response] = loop.create_future()
        self._waiting.setdefault(how, []).append((prompt_ids, future))
        response = await future
        return TokenOutput(
            token_ids=response.tokens,
            log_probs=response.log_probs if sampling_params.get("logprobs") else None,
            stop_reason="completed",
            extra_fields={"global_steps": self._step},
        )

    def _answer(self, how: Sampling) -> None:
        requests = self._waiting.pop(how)
        for start in range(0, len(requests), _LARGEST_BATCH):
            prompts, futures = zip(*requests[start : start + _LARGEST_BATCH], strict=True)
            try:
                responses = sample(self._model, prompts, how)
            except Exception as error:  # the callers would otherwise hang
                for future in futures:
                    future.set_exception(error)
            else:
                for future, response in zip(futures, responses, strict=True):
                    future.set_result(response)


class CpuReplica(RolloutReplica):
    """Leaves `servers` empty, so that verl's requests to sleep and wake do nothing."""

    async def launch_servers(self) -> None:
        node = await self.workers[0].__ray_call__.remote(lambda _worker: ray.get_runtime_context().get_node_id())
        self._server_address = _server_name(self.replica_rank)
        server = ray.remote(Server).options(
            name=self._server_address, num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        )
        self._server_handle = server.remote(self.config, self.model_config, (self.config.seed or 0) + self.replica_rank)


class WeightSender(BaseRollout):
    """The part of the rollout that runs inside a training worker."""

    async def update_weights(
        self, weights: Iterable[tuple[str, Any]], global_steps: int | None = None, **_unused: object
    ) -> None:
        if (mesh := self.device_mesh) is not None:  # on a node of the rollout's own, the trainer feeds the server
            is_first = mesh["infer_tp"].get_local_rank() == mesh["infer_pp"].get_local_rank() == 0
            await load_into([mesh["dp"].get_local_rank()] * is_first, weights, global_steps)

    async def resume(self, tags: list[str]) -> None:
        """There is no GPU memory to reclaim."""

    async def release(self) -> None:
        """There is no GPU memory to release."""


async def load_into(replicas: Iterable[int], weights: Iterable[tuple[str, Any]], step: int | None) -> None:
    """One tensor at a time, to save memory. Each is gathered from all ranks as it is read, so every rank reads all."""
    servers = [await asyncio.to_thread(ray.get_actor, _server_name(replica)) for replica in replicas]
    for name, tensor in weights:
        for server in servers:
            await server.load_weight.remote(name, tensor.detach().to("cpu", copy=True))
    for server in servers:
        await server.finish_loading.remote(step)


def _server_name(replica: int) -> str:
    return f"rehearsal-rollout-{replica}"


def _end_tokens(model_config: Any) -> frozenset[int]:
    tokens: set[int] = set()
    for source in (model_config.hf_config, model_config.generation_config, model_config.tokenizer):
        named = getattr(source, "eos_token_id", None)
        tokens.update([named] if isinstance(named, int) else named or [])
    return frozenset(tokens)

"""Lower bounds on what a run keeps on each GPU, in bytes. Activations and CUDA's own memory come on top."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rltrain.verl.config_keys import ACTOR, ROLLOUT
from rltrain.verl.models import Model
from rltrain.verl.run import ENGINES, VerlRun

TENSOR, SHARE = f"{ROLLOUT}.tensor_model_parallel_size", f"{ROLLOUT}.gpu_memory_utilization"
_HALF = 2  # bytes in a bfloat16
_WEIGHT, _GRADIENT, _ADAM = 4, 4, 8  # bytes for each parameter, in float32
_CUDA_CONTEXTS = 2e9  # the engine's and the trainer's
_CHANGES_AN_ENGINES_MEMORY = re.compile(
    r"offload|parallel|kv.cache|quant|blocks|override|mem.fraction|utilization|model.len"
)


@dataclass(frozen=True)
class Engine:
    """The rollout engine's part of one GPU."""

    share: float
    weights: float
    one_sequence: float  # of its cache. vLLM does not start without room for the longest.

    @property
    def spare(self) -> float:
        return self.share - self.weights - self.one_sequence


def engine(run: VerlRun, tensor: int) -> Engine | None:
    """With that much tensor parallelism. None if the model or the GPUs are not known well enough."""
    config, model, name = run.config, run.model(ACTOR), run.config[f"{ROLLOUT}.name"]
    if not (model and model.parameters and name in ("vllm", "sglang") and run.cluster.gpu_bytes):
        return None
    is_quantized = config[f"{ROLLOUT}.quantization"] or config[f"{ROLLOUT}.qat.enable"] or model.is_quantized
    if is_quantized or any(map(_CHANGES_AN_ENGINES_MEMORY.search, config[f"{ROLLOUT}.engine_kwargs.{name}"] or ())):
        return None
    shards = tensor * (config[f"{ROLLOUT}.data_parallel_size"] if model.experts > 1 else 1)
    tokens = config[f"{ROLLOUT}.max_model_len"] or model.context or 0
    cache = tokens * _cache_per_token(model, tensor) if name == "vllm" else 0
    return Engine(config[SHARE] * run.cluster.gpu_bytes, _HALF * model.parameters / shards, cache)


def tensor_sizes(run: VerlRun) -> list[int]:
    """Those that divide the engine's GPUs on a node and the model's attention heads."""
    model = run.model(ACTOR)
    heads, kv_heads = (model.heads or 1, model.key_value_heads or 1) if model else (1, 1)
    gpus = run.config.count(f"{run.rollout_pool}.n_gpus_per_node") if run.rollout_pool else run.gpus_per_node
    sizes = (size for size in range(1, gpus + 1) if math.gcd(gpus, heads) % size == 0)
    return [size for size in sizes if kv_heads % size == 0 or size % kv_heads == 0]


def while_training(run: VerlRun) -> float:
    """Offloaded state returns to the GPU only for its own model's update."""
    needed = 0.0
    for section, parameters in _trained(run):
        own = parameters * (_WEIGHT + _GRADIENT + _ADAM)
        needed = max(needed, own) if run.config[f"{section}.optimizer_offload"] else needed + own
    return needed


def while_generating(run: VerlRun) -> float:
    """The trainer's state that stays beside the engine."""
    kept = {"param_offload": _WEIGHT, "optimizer_offload": _ADAM}
    return sum(
        parameters * size
        for section, parameters in _trained(run)
        for key, size in kept.items()
        if not run.config[f"{section}.{key}"]
    )


def is_crowded(run: VerlRun) -> bool:
    """Whether the engine may fail to wake beside the trainer, once the optimiser has its state."""
    resident = 0 if run.rollout_pool else while_generating(run)
    return bool(
        resident and (size := run.cluster.gpu_bytes) and resident + _CUDA_CONTEXTS > (1 - run.config[SHARE]) * size
    )


def _trained(run: VerlRun) -> Iterator[tuple[str, float]]:
    """Each model's FSDP settings, and its parameters on one GPU. Those in half precision count half."""
    config = run.config
    for role in run.trained if run.is_fsdp and not run.has_lora else ():
        section, model = ENGINES[role], run.model(role)
        if model and model.parameters and not config[f"{section}.offload_policy"]:
            shards = size if 0 < (size := config[f"{section}.fsdp_size"]) < run.world else run.world
            yield section, model.parameters / shards / (2 if "16" in config[f"{section}.model_dtype"] else 1)


def _cache_per_token(model: Model, tensor: int) -> int:
    """0 where a layer may keep less than a key and a value for every token."""
    sizes = model.sizes
    if not model.is_well_known or (sizes.get("sliding_window") and sizes.get("use_sliding_window", True)):
        return 0
    heads = max(1, (model.key_value_heads or 1) // tensor)
    return int(2 * _HALF * sizes["num_hidden_layers"] * heads * model.head_size)

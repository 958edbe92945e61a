"""A TRL run's use of GPU memory, with its flags as they are or with some of them changed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rlboot.specs import fitting
from rlboot.specs.findings import Finding
from rlboot.specs.fitting import Changes
from rlboot.specs.folders import RECIPES
from rlboot.specs.memory import HALF, SINGLE, Engine, Training, Usage
from rlboot.specs.model import Model
from rltrain.trl.flags import Flags
from rltrain.trl.run import TrlRun

TENSOR, SHARE, CONTEXT = "--vllm_tensor_parallel_size", "--vllm_gpu_memory_utilization", "--vllm_max_model_length"
ZERO3: Changes = {"--deepspeed": RECIPES / "lib/zero3.json"}
PROMPT = 1024  # tokens. TRL has no limit, so this stands for one.
_QUANTIZED = ("load_in_4bit", "load_in_8bit")
_BATCH_TOKENS = 4096  # as TRL sets it


def findings(job: TrlRun) -> Iterator[Finding]:
    if job.gpu_bytes and not (job.model and job.model.parameters):
        yield fitting.unreadable(job.flags.text("model_name_or_path"))
    elif job.gpu_bytes:
        yield from fitting.findings(partial(usage, job), _remedies(job))


def usage(job: TrlRun, changes: Changes) -> Usage:
    flags, model = job.flags.changed(changes), job.model
    is_loaded_otherwise = re.search("dtype|quant", flags.text("model_init_kwargs"))
    if not model or model.is_quantized or is_loaded_otherwise or any(map(flags.switch, _QUANTIZED)):
        return Usage(job.gpu_bytes)
    is_accelerates = any(name in job.env for name in ("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP"))
    training = None if is_accelerates else _training(model, flags, job.ranks)
    has_reference = training and flags.number("beta", 0) and not training.lora_rank
    return Usage(
        job.gpu_bytes,
        _engine(model, flags, job.gpu_bytes) if flags.colocates else None,
        {"update": training} if training else {},
        sleeps=flags.switch("vllm_enable_sleep_mode"),
        frozen=training.weights if training and has_reference else 0,
    )


def zero_options(flags: Flags) -> dict[str, Any]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads(Path(flags.text("deepspeed")).read_bytes())["zero_optimization"])
    return {}


def _engine(model: Model, flags: Flags, gpu: int) -> Engine:
    tensor, steps = flags.count(TENSOR[2:], 1), flags.count("gradient_accumulation_steps", 1)
    sequences = flags.count("per_device_train_batch_size", 8) * tensor * (flags.count("steps_per_generation") or steps)
    context = flags.count(CONTEXT[2:], model.context or 0)
    return Engine(model, flags.number(SHARE[2:], 0.3) * gpu, tensor, context, _BATCH_TOKENS, sequences)


def _training(model: Model, flags: Flags, ranks: int) -> Training | None:
    """TRL works out its logits a tile at a time, so they take next to nothing."""
    tokens = flags.count("per_device_train_batch_size", 8) * (PROMPT // 2 + flags.count("max_completion_length", 256))
    lora_rank = flags.count("lora_r", 16) * flags.switch("use_peft")
    if flags.text("deepspeed"):
        if not str((zero := zero_options(flags)).get("stage")).isdecimal():
            return None
        training = Training.with_deepspeed(model, int(zero["stage"]), ranks, tokens, lora_rank)
        on_the_host = {name for name in ("param", "optimizer") if _is_offloaded(zero, name)}
        training = replace(training, gradient=0, optimiser=0) if "optimizer" in on_the_host else training
        training = replace(training, weight=0) if "param" in on_the_host else training
    else:
        is_sharded = flags.text("fsdp").lower() not in ("", "false")
        each = (SINGLE if flags.text("dtype", "float32") == "float32" else HALF) / (ranks if is_sharded else 1)
        if "offload" in flags.text("fsdp") + _text_of(flags.text("fsdp_config")):
            return None
        training = Training(model, each, each, 2 * each, tokens, lora_rank, gathered_layers=2 * is_sharded)
    is_adam = flags.text("optim", "adamw_torch") in ("adamw_torch", "adamw_torch_fused")
    recomputes = flags.switch("gradient_checkpointing", default=True)
    return replace(training, optimiser=training.optimiser * is_adam, recomputes=recomputes)


def _is_offloaded(zero: dict[str, Any], name: str) -> bool:
    return bool(zero.get("cpu_offload") or (zero.get(f"offload_{name}") or {}).get("device", "none") != "none")


def _text_of(file_or_text: str) -> str:
    with suppress(OSError):
        return Path(file_or_text).read_text()
    return file_or_text


def _remedies(job: TrlRun) -> Iterator[Changes]:
    flags, engines = job.flags, list[Changes]()
    if flags.colocates and job.model:
        tensor, share = flags.count(TENSOR[2:], 1), flags.number(SHARE[2:], 0.3)
        engines += ({TENSOR: size} for size in job.model.tensor_sizes(job.ranks_here) if size > tensor)
        engines += ({SHARE: each} for each in sorted(fitting.SHARES, key=lambda each: abs(each - share)))
        shorter = {CONTEXT: PROMPT + flags.count("max_completion_length", 256)}
        engines += [{**each, **shorter} for each in ({}, *engines)]
    trainers: list[Changes] = [{"--vllm_enable_sleep_mode": "true"}, {"--use_peft": "true"}]
    trainers += [] if flags.text("fsdp") else [ZERO3]
    yield from (*engines, *trainers)
    yield from ({**engine, **trainer} for engine in engines for trainer in trainers)
    batch, steps = flags.count("per_device_train_batch_size", 8), flags.count("gradient_accumulation_steps", 1)
    for part in (part for part in (2, 4, 8) if batch % part == 0):
        yield {"--per_device_train_batch_size": batch // part, "--gradient_accumulation_steps": steps * part}

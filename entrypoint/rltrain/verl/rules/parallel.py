"""How the training engines divide the GPUs, and the attention heads."""

from collections.abc import Iterator
from functools import partial

from rlboot.specs.findings import Finding, nearest, problem
from rltrain.verl.config_keys import ACTOR, MODEL
from rltrain.verl.run import ENGINES, VerlRun

CAUSE = "batch-arithmetic"


def _sequence_parallelism(run: VerlRun) -> Iterator[Finding]:
    for role in run.roles if run.is_fsdp else ():
        key, size = run.sequence_key(role), run.sequence_size(role)
        follows_the_actor = role != ACTOR and not run.config.is_set(key)
        if not follows_the_actor and (error := _error_for(run, role, size)):
            yield problem(f"{key}={size} {error}.", nearest(key, size, partial(_works, run, role), run.world), CAUSE)
    key = f"{ACTOR}.ulysses_sequence_parallel_size"
    if run.is_fsdp and run.config.count(key) > 1 and not run.config[f"{MODEL}.use_remove_padding"]:
        yield problem(
            f"{key}={run.config[key]} needs packed sequences.", f"Set {MODEL}.use_remove_padding=True.", CAUSE
        )


def _shard_groups(run: VerlRun) -> Iterator[Finding]:
    for key in (f"{ENGINES[role]}.fsdp_size" for role in run.roles if run.is_fsdp):
        if 0 < (size := run.config[key]) < run.world and run.world % size:
            fix = nearest(key, size, lambda other: run.world % other == 0, run.world)
            yield problem(f"{key}={size} does not divide {run.gpus_text}.", fix, CAUSE)


def megatron_replica(run: VerlRun) -> int:
    kinds = ("tensor_model", "pipeline_model", "context")
    tensor, pipeline, context = (run.config.count(f"{ACTOR}.megatron.{kind}_parallel_size") for kind in kinds)
    return tensor * pipeline * context


def _megatron(run: VerlRun) -> Iterator[Finding]:
    if run.config[f"{ACTOR}.strategy"] == "megatron" and run.world % (replica := megatron_replica(run)):
        sizes = f"{ACTOR}.megatron.tensor_model_parallel_size x pipeline_model_parallel_size x context_parallel_size"
        yield problem(f"{sizes} is {replica}, which does not divide {run.gpus_text}.", "Change one of them.", CAUSE)


def _works(run: VerlRun, role: str, size: int) -> bool:
    return not _error_for(run, role, size)


def _error_for(run: VerlRun, role: str, size: int) -> str | None:
    if run.world % size:
        return f"does not divide {run.gpus_text}"
    if size == 1 or not ((model := run.model(role)) and model.heads and (kv_heads := model.key_value_heads)):
        return None
    if model.heads % size:
        return f"does not divide the {model.heads} attention heads of {model.name}"
    if kv_heads % size and size % kv_heads:
        return f"neither divides the {kv_heads} key-value heads of {model.name}, nor is a multiple of them"
    return None


RULES = (_sequence_parallelism, _shard_groups, _megatron)

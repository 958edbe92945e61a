"""How the training engines divide the GPUs, and the attention heads."""

from collections.abc import Iterator
from functools import partial

from rlboot.specs.findings import Finding, nearest, problem
from rltrain.verl.job import ENGINES, Job
from rltrain.verl.spelling import ACTOR, MODEL

CAUSE = "batch-arithmetic"


def _sequence_parallelism(job: Job) -> Iterator[Finding]:
    for role in job.roles if job.is_fsdp else ():
        key, size = job.sequence_key(role), job.sequence_size(role)
        follows_the_actor = role != ACTOR and not job.config.is_set(key)
        if not follows_the_actor and (fault := _fault_of(job, role, size)):
            yield problem(f"{key}={size} {fault}.", nearest(key, size, partial(_works, job, role), job.world), CAUSE)
    key = f"{ACTOR}.ulysses_sequence_parallel_size"
    if job.is_fsdp and job.config.count(key) > 1 and not job.config[f"{MODEL}.use_remove_padding"]:
        yield problem(
            f"{key}={job.config[key]} needs packed sequences.", f"Set {MODEL}.use_remove_padding=True.", CAUSE
        )


def _shard_groups(job: Job) -> Iterator[Finding]:
    for key in (f"{ENGINES[role]}.fsdp_size" for role in job.roles if job.is_fsdp):
        if 0 < (size := job.config[key]) < job.world and job.world % size:
            fix = nearest(key, size, lambda other: job.world % other == 0, job.world)
            yield problem(f"{key}={size} does not divide {job.gpus_in_words}.", fix, CAUSE)


def megatron_replica(job: Job) -> int:
    kinds = ("tensor_model", "pipeline_model", "context")
    tensor, pipeline, context = (job.config.count(f"{ACTOR}.megatron.{kind}_parallel_size") for kind in kinds)
    return tensor * pipeline * context


def _megatron(job: Job) -> Iterator[Finding]:
    if job.config[f"{ACTOR}.strategy"] == "megatron" and job.world % (replica := megatron_replica(job)):
        sizes = f"{ACTOR}.megatron.tensor_model_parallel_size x pipeline_model_parallel_size x context_parallel_size"
        yield problem(f"{sizes} is {replica}, which does not divide {job.gpus_in_words}.", "Change one of them.", CAUSE)


def _works(job: Job, role: str, size: int) -> bool:
    return not _fault_of(job, role, size)


def _fault_of(job: Job, role: str, size: int) -> str | None:
    if job.world % size:
        return f"does not divide {job.gpus_in_words}"
    if size == 1 or not ((model := job.model(role)) and model.heads and (pairs := model.key_value_heads)):
        return None
    if model.heads % size:
        return f"does not divide the {model.heads} attention heads of {model.name}"
    if pairs % size and size % pairs:
        return f"neither divides the {pairs} key-value heads of {model.name}, nor is a multiple of them"
    return None


RULES = (_sequence_parallelism, _shard_groups, _megatron)

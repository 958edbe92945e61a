"""The models: whether they are there, and whether they can fit."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rlboot.util.wording import gigabytes
from rltrain.verl import models
from rltrain.verl.job import ENGINES, MODELS, Job
from rltrain.verl.rules import files
from rltrain.verl.spelling import MODEL

_BYTES_FOR_EACH_PARAMETER = 16  # in float32: the weight, its gradient and Adam's two moments


def _paths(job: Job) -> Iterator[Finding]:
    config = job.config
    for role in job.trained:
        name = str(config[key := f"{MODELS[role]}.path"])
        if role == "critic" and not config.is_set(key) and config.is_set(f"{MODEL}.path"):
            message = f"{key} is not set, and does not follow the actor's."
            yield problem(
                message, f"Set {key}={config[f'{MODEL}.path']}", "missing-file", is_certain=bool(job.place.nodes)
            )
        elif name.endswith("/"):
            yield problem(f"{key} ends in a slash, which verl refuses.", f"Write {key}={name.rstrip('/')}")
        elif not models.is_hub_id(name) or job.place.path(name).exists():
            yield from files.missing(job, key, name, read_by_every_rank=not job.place.is_rehearsal)
        elif not job.model(role):
            yield Finding(NOT_CHECKED, f"{key}={name} is not at hand.")


def _memory(job: Job) -> Iterator[Finding]:
    """Activations and the engine come on top, so this is only the floor."""
    config, needed = job.config, 0.0
    for role in job.trained if job.place.gpu_memory and job.is_fsdp and not job.has_lora else ():
        engine, model = ENGINES[role], job.model(role)
        if model and model.parameters and not config[f"{engine}.offload_policy"]:
            sharers = size if 0 < (size := config[f"{engine}.fsdp_size"]) < job.world else job.world
            own = (
                model.parameters
                * _BYTES_FOR_EACH_PARAMETER
                / sharers
                / (2 if "16" in config[f"{engine}.model_dtype"] else 1)
            )
            # What is offloaded comes back for its own update, but not for the other model's.
            needed = max(needed, own) if config[f"{engine}.optimizer_offload"] else needed + own
    if needed > job.place.gpu_memory:
        yield warning(
            f"Weights, gradients and optimiser state take about {gigabytes(needed)} on each of {job.world} GPUs,"
            f" which have {gigabytes(job.place.gpu_memory)} of memory.",
            "Use more GPUs, or LoRA, or FSDP2 with fsdp_config.offload_policy=True.",
        )


RULES = (_paths, _memory)

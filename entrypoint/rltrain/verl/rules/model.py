"""The models: whether they exist, and whether they fit in GPU memory."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rlboot.util.wording import gigabytes
from rltrain.verl import models
from rltrain.verl.config_keys import MODEL
from rltrain.verl.rules import files
from rltrain.verl.run import ENGINES, MODELS, VerlRun

_BYTES_PER_PARAMETER = 16  # in float32: the weight, its gradient and Adam's two moments


def _paths(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    for role in run.trained:
        name = str(config[key := f"{MODELS[role]}.path"])
        if role == "critic" and not config.is_set(key) and config.is_set(f"{MODEL}.path"):
            message = f"{key} is not set, and does not default to the actor's model."
            yield problem(
                message, f"Set {key}={config[f'{MODEL}.path']}", "missing-file", is_certain=bool(run.cluster.nodes)
            )
        elif name.endswith("/"):
            yield problem(f"{key} ends in a slash, which verl refuses.", f"Write {key}={name.rstrip('/')}")
        elif not models.is_hub_id(name) or run.cluster.path(name).exists():
            yield from files.missing(run, key, name, read_by_every_rank=not run.cluster.is_rehearsal)
        elif not run.model(role):
            unread = Finding(NOT_CHECKED, f"{key}={name} has no config.json here, and none could be downloaded.")
            yield unread if run.cluster.nodes else files.not_in_image(key, name)


def _other_paths(run: VerlRun) -> Iterator[Finding]:
    """Each takes a Hub id as well as a folder."""
    config, parts = run.config, ("tokenizer_path", "hf_config_path", *["lora_adapter_path"] * run.is_fsdp)
    keys = [f"{MODELS[role]}.{part}" for role in run.trained for part in parts]
    keys += ["reward.reward_model.model_path"] * bool(config["reward.reward_model.enable"])
    if config["distillation.enabled"]:
        keys += [f"distillation.teacher_models.{name}.model_path" for name in config["distillation.teacher_models"]]
    for key in keys:
        if (name := config[key]) and not models.is_hub_id(name):
            yield from files.missing(run, key, name)


def _memory(run: VerlRun) -> Iterator[Finding]:
    """A lower bound: it leaves out activations and the rollout engine."""
    config, needed = run.config, 0.0
    for role in run.trained if run.cluster.gpu_memory and run.is_fsdp and not run.has_lora else ():
        engine, model = ENGINES[role], run.model(role)
        if model and model.parameters and not config[f"{engine}.offload_policy"]:
            shards = size if 0 < (size := config[f"{engine}.fsdp_size"]) < run.world else run.world
            own = (
                model.parameters * _BYTES_PER_PARAMETER / shards / (2 if "16" in config[f"{engine}.model_dtype"] else 1)
            )
            # Offloaded state returns to the GPU only for its own model's update.
            needed = max(needed, own) if config[f"{engine}.optimizer_offload"] else needed + own
    if needed > run.cluster.gpu_memory:
        yield warning(
            f"Weights, gradients and optimiser state take about {gigabytes(needed)} on each of {run.world} GPUs,"
            f" which have {gigabytes(run.cluster.gpu_memory)} of memory.",
            "Use more GPUs, or LoRA, or FSDP2 with fsdp_config.offload_policy=True.",
        )


RULES = (_paths, _other_paths, _memory)

"""The models: whether they exist."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rltrain import models
from rltrain.verl import backends
from rltrain.verl.config_keys import MODEL
from rltrain.verl.rules import files
from rltrain.verl.run import MODELS, VerlRun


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
    config = run.config
    parts = ("tokenizer_path", "hf_config_path", *["lora_adapter_path"] * backends.of(run).uses_transformers)
    keys = [f"{MODELS[role]}.{part}" for role in run.trained for part in parts]
    keys += ["reward.reward_model.model_path"] * bool(config["reward.reward_model.enable"])
    if config["distillation.enabled"]:
        keys += [f"distillation.teacher_models.{name}.model_path" for name in config["distillation.teacher_models"]]
    for key in keys:
        if (name := config[key]) and not models.is_hub_id(name):
            yield from files.missing(run, key, name)


RULES = (_paths, _other_paths)

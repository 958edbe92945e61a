"""Keys that Hydra rejects, that verl's classes reject later, or that nothing reads."""

import difflib
import re
from collections.abc import Iterator

from rlboot.specs.findings import Finding, problem, warning
from rltrain.verl.backends.fsdp import Fsdp
from rltrain.verl.config import Config, Override
from rltrain.verl.config_keys import ACTOR, MODEL, REF, ROLLOUT, current_key
from rltrain.verl.run import VerlRun

_CAUSE = "unknown-config-key"
_LEGACY_REWARD = ("custom_reward_function.", "reward_model.", "sandbox_fusion.")
# With one of these ignored, the model learns from another reward than the one asked for.
_CHOOSES_THE_REWARD = ("custom_reward_function.path", "reward_model.enable")
# Each maps to the key that replaces it, if any.
_IGNORED = {
    f"{ACTOR}.grad_clip": f"{ACTOR}.optim.clip_grad",
    "critic.grad_clip": "critic.optim.clip_grad",
    "critic.ulysses_sequence_parallel_size": "critic.fsdp.ulysses_sequence_parallel_size",
    "critic.ppo_max_token_len_per_gpu": "critic.ppo_infer_max_token_len_per_gpu",
    "actor_rollout_ref.nccl_timeout": None,
    "trainer.default_hdfs_dir": None,
}


def rejected_by_hydra(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    for override in (each for each in config.parsed if each.error):
        if override.error.startswith("Could not append"):
            yield problem(
                f"+{override.key} adds a key that verl already has.", f"Drop the +: {override.text[1:]}", _CAUSE
            )
        elif override.error.startswith("Could not override"):
            yield problem(f"verl has no key {override.key}.", _suggest_key(config, override), _CAUSE)
        else:
            fix = "Write KEY=VALUE. Quote a value for Hydra as well as for the shell: \"key='a, b'\"."
            yield problem(
                f"Hydra cannot parse {override.key[:200]!r}: {override.error[:200].rstrip('.')}.", fix, _CAUSE
            )


def _rejected_by_verls_classes(run: VerlRun) -> Iterator[Finding]:
    """With a +, Hydra accepts any key. The section's config class then raises, inside a worker."""
    config = run.config
    sections = (ACTOR, ROLLOUT, MODEL, *(role for role in run.roles if role in (REF, "critic")))
    for override in config.parsed:
        parent, _, name = override.adds.rpartition(".")
        if override.error or override.adds not in config or not any(f"{parent}.".startswith(f"{s}.") for s in sections):
            continue
        module, _, kind = str(config[f"{parent}._target_"]).rpartition(".")
        fields = run.verl.fields_of(kind) if module == "verl.workers.config" else None
        if fields is not None and name not in fields and not name.startswith("_"):
            message = f"Hydra accepts +{override.key}, but verl's {kind} has no field {name}."
            yield problem(message, _suggest_key(config, override), _CAUSE)


def _ignored(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    for key in dict.fromkeys(override.key for override in config.parsed if not override.error):
        value, new = config[key], current_key(key) if key.startswith(_LEGACY_REWARD) else _IGNORED.get(key)
        is_ignored = key.startswith(_LEGACY_REWARD) or (key in _IGNORED and Fsdp.trains(run))
        if is_ignored and value and (not new or config[new] != value):
            fix = f"Write {new} instead." if new else "Remove it."
            is_certain = key in _CHOOSES_THE_REWARD and not config[new or key]
            yield problem(f"{key} is accepted, but verl ignores it.", fix, _CAUSE, is_certain=is_certain)


def _misspelt_additions(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    added = [override.key for override in config.parsed if override.adds == override.key and not override.error]
    for key in (key for key in added if key.rpartition(".")[0] in ("trainer", "data", "algorithm")):
        if like := difflib.get_close_matches(key, set(config.keys()).difference(added), 1, 0.93):
            yield warning(f"+{key} adds a key that verl may never read.", f"Did you mean {like[0]}?")


def _resources_for_ray(run: VerlRun) -> Iterator[Finding]:
    for key in (f"ray_kwargs.ray_init.{name}" for name in ("num_cpus", "num_gpus", "object_store_memory")):
        if run.config[key] is not None and run.config["ray_kwargs.ray_init.address"] != "local":
            yield problem(f"{key} is for a new Ray cluster. Ray rejects it when it joins a running one.", "Remove it.")


def _suggest_key(config: Config, override: Override) -> str:
    value, known = (
        override.text.partition("=")[2][:200],
        set(config.keys()) - {each.key for each in config.parsed if each.adds},
    )
    if new := current_key(override.key):
        return f"It is now {new}={value}" if new in known else "Remove it: verl has dropped it."
    engine = re.match(rf"({ACTOR}|{REF}|critic)\.(megatron|veomni|torchtitan)(?=\.)", override.key)
    if engine and engine[0] not in config:
        return f"Add model_engine={engine[2]}, which brings the keys of {engine[0]}. Or remove it."
    like = difflib.get_close_matches(
        override.key.rpartition(".")[2], {key.rpartition(".")[2] for key in known}, 1, 0.85
    )
    candidates = [key for key in known if like and key.endswith(f".{like[0]}")]
    guess = difflib.get_close_matches(override.key, candidates, 1, 0.5)
    return f"Did you mean {guess[0]}={value}? If not, remove it." if guess else "Remove it."


RULES = (rejected_by_hydra, _rejected_by_verls_classes, _ignored, _misspelt_additions, _resources_for_ray)

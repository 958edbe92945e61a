"""Keys that Hydra rejects, that verl's classes reject later, or that nothing reads."""

import difflib
from collections.abc import Iterator

from rlboot.specs.findings import Finding, problem, warning
from rltrain.verl.config import Config, Given
from rltrain.verl.job import Job
from rltrain.verl.spelling import ACTOR, MODEL, REF, ROLLOUT, respelled

_CAUSE = "unknown-config-key"
_LEGACY_REWARD = ("custom_reward_function.", "reward_model.", "sandbox_fusion.")
# With one of these ignored, the model learns from another reward than the one asked for.
_CHOOSES_THE_REWARD = ("custom_reward_function.path", "reward_model.enable")
# Each with the key that does what it used to.
_IGNORED = {
    f"{ACTOR}.grad_clip": f"{ACTOR}.optim.clip_grad",
    "critic.grad_clip": "critic.optim.clip_grad",
    "critic.ulysses_sequence_parallel_size": "critic.fsdp.ulysses_sequence_parallel_size",
    "critic.ppo_max_token_len_per_gpu": "critic.ppo_infer_max_token_len_per_gpu",
    "actor_rollout_ref.nccl_timeout": None,
    "trainer.default_hdfs_dir": None,
}


def _rejected_by_hydra(job: Job) -> Iterator[Finding]:
    config = job.config
    for given in (each for each in config.given if each.error):
        if given.error.startswith("Could not append"):
            yield problem(f"+{given.key} adds a key that verl has already.", f"Drop the +: {given.text[1:]}", _CAUSE)
        elif given.error.startswith("Could not override"):
            yield problem(f"verl has no key {given.key}.", _new_spelling(config, given), _CAUSE)
        else:
            fix = "Write KEY=VALUE. Quote a value for Hydra as well as for the shell: \"key='a, b'\"."
            yield problem(f"Hydra cannot take {given.key[:200]!r}: {given.error[:200].rstrip('.')}.", fix, _CAUSE)


def _rejected_by_verls_classes(job: Job) -> Iterator[Finding]:
    """A + gets any key past Hydra. The class that its section becomes then raises, inside a worker."""
    config = job.config
    sections = (ACTOR, ROLLOUT, MODEL, *(role for role in job.roles if role in (REF, "critic")))
    for given in config.given:
        parent, _, name = given.adds.rpartition(".")
        if given.error or given.adds not in config or not any(f"{parent}.".startswith(f"{s}.") for s in sections):
            continue
        module, _, kind = str(config[f"{parent}._target_"]).rpartition(".")
        fields = job.verl.fields_of(kind) if module == "verl.workers.config" else None
        if fields is not None and name not in fields and not name.startswith("_"):
            message = f"{given.key} gets past Hydra with its +, but verl's {kind} takes no {name}."
            yield problem(message, _new_spelling(config, given), _CAUSE)


def _ignored(job: Job) -> Iterator[Finding]:
    config = job.config
    for key in dict.fromkeys(given.key for given in config.given if not given.error):
        value, new = config[key], respelled(key) if key.startswith(_LEGACY_REWARD) else _IGNORED.get(key)
        is_ignored = key.startswith(_LEGACY_REWARD) or (key in _IGNORED and job.is_fsdp)
        if is_ignored and value and (not new or config[new] != value):
            fix = f"Write {new} instead." if new else "Remove it."
            is_certain = key in _CHOOSES_THE_REWARD and not config[new or key]
            yield problem(f"{key} is accepted, but verl ignores it.", fix, _CAUSE, is_certain=is_certain)


def _misspelt_behind_a_plus(job: Job) -> Iterator[Finding]:
    config = job.config
    added = [given.key for given in config.given if given.adds == given.key and not given.error]
    for key in (key for key in added if key.rpartition(".")[0] in ("trainer", "data", "algorithm")):
        if like := difflib.get_close_matches(key, set(config.keys()).difference(added), 1, 0.93):
            yield warning(f"+{key} adds a key that verl may never read.", f"Did you mean {like[0]}?")


def _resources_for_ray(job: Job) -> Iterator[Finding]:
    for key in (f"ray_kwargs.ray_init.{name}" for name in ("num_cpus", "num_gpus", "object_store_memory")):
        if job.config[key] is not None and job.config["ray_kwargs.ray_init.address"] != "local":
            yield problem(f"{key} sizes a new Ray, and Ray refuses it when it joins a running one.", "Remove it.")


def _new_spelling(config: Config, given: Given) -> str:
    value, known = (
        given.text.partition("=")[2][:200],
        set(config.keys()) - {each.key for each in config.given if each.adds},
    )
    if new := respelled(given.key):
        return f"It is now {new}={value}" if new in known else "Remove it: verl has dropped it."
    like = difflib.get_close_matches(given.key.rpartition(".")[2], {key.rpartition(".")[2] for key in known}, 1, 0.85)
    candidates = [key for key in known if like and key.endswith(f".{like[0]}")]
    guess = difflib.get_close_matches(given.key, candidates, 1, 0.5)
    return f"Did you mean {guess[0]}={value}? If not, remove it." if guess else "Remove it."


RULES = (_rejected_by_hydra, _rejected_by_verls_classes, _ignored, _misspelt_behind_a_plus, _resources_for_ray)

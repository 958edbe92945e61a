"""What the trainers that generate on GPUs of their own assert as they start."""

from collections.abc import Iterator

from rlboot.specs.findings import Finding, problem
from rltrain.verl.config import Config
from rltrain.verl.config_keys import ACTOR, ROLLOUT
from rltrain.verl.run import VerlRun

_SEPARATE = "trainer.v1.separate_async"
_TRAIN, _MINI, _LOG_PROBS = "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size", f"{ROLLOUT}.calculate_log_probs"


def _separate_async(run: VerlRun) -> Iterator[Finding]:
    config, trainer = run.config, "trainer.v1.trainer_mode=separate_async"
    if not (run.is_v1 and run.rollout_pool):
        return
    prompts, mini, steps = map(config.count, (_TRAIN, _MINI, key := f"{_SEPARATE}.parameter_sync_step"))
    if prompts != steps * mini:
        other = f", or {key}={prompts // mini}" if prompts % mini == 0 else ""
        message = f"{trainer} needs {_TRAIN}={prompts} to equal {key}={steps} x {_MINI}={mini}."
        yield problem(message, f"Set {_TRAIN}={steps * mini}{other}.")
    yield from _at_least(config, trainer, {f"{ROLLOUT}.nnodes": 1, f"{ROLLOUT}.n_gpus_per_node": 1})
    yield from _reward_models_pool(config, trainer)
    if config[key := f"{ROLLOUT}.checkpoint_engine.backend"] == "naive":
        yield problem(f"{trainer} cannot send weights to other GPUs with {key}=naive.", "Set it to nccl or nixl.")
    if config["actor_rollout_ref.hybrid_engine"] and config[f"{ROLLOUT}.disaggregation.enabled"]:
        yield from _exactly(config, "A disaggregated rollout", {f"{_SEPARATE}.hybrid_rollout.enable_switch": False})


def _one_step_off(run: VerlRun) -> Iterator[Finding]:
    config, trainer = run.config, "The one-step-off trainer"
    if run.is_experimental and not run.is_fully_async:
        yield from _exactly(config, trainer, {"actor_rollout_ref.hybrid_engine": False})
        yield from _at_least(config, trainer, {"rollout.nnodes": 1, "rollout.n_gpus_per_node": 1})
        if run.trains and config[key := "algorithm.rollout_correction.bypass_mode"]:
            yield from _exactly(config, f"{key}=True", {_LOG_PROBS: True})


def _fully_async(run: VerlRun) -> Iterator[Finding]:
    config, trainer = run.config, "The fully asynchronous trainer"
    if run.is_fully_async:
        fixed = {"actor_rollout_ref.hybrid_engine": False, _TRAIN: 0, "data.gen_batch_size": 1, _LOG_PROBS: True}
        yield from _exactly(config, trainer, fixed)
        least = {"async_training.staleness_threshold": 0, "async_training.trigger_parameter_sync_step": 1}
        if not (
            config["async_training.use_dynamic_resource_scheduling"] or config["async_training.use_trainer_do_validate"]
        ):
            least |= {"rollout.nnodes": 1, "rollout.n_gpus_per_node": 1}
        yield from _at_least(config, trainer, least)
        yield from _reward_models_pool(config, trainer)


def _reward_models_pool(config: Config, trainer: str) -> Iterator[Finding]:
    # The fully asynchronous trainer still takes the key's old name.
    if config["reward.reward_model.enable"] and not config["reward_model.enable_resource_pool"]:
        yield from _exactly(
            config, f"{trainer}, with a reward model,", {"reward.reward_model.enable_resource_pool": True}
        )


def _exactly(config: Config, subject: str, values: dict[str, int]) -> Iterator[Finding]:
    for key, value in values.items():
        if (bool(config[key]) if isinstance(value, bool) else config[key]) != value:
            yield problem(f"{subject} does not take {key}={config[key]}.", f"Set {key}={value}")


def _at_least(config: Config, subject: str, values: dict[str, int]) -> Iterator[Finding]:
    for key, value in values.items():
        if config[key] < value:
            yield problem(f"{subject} does not take {key}={config[key]}.", f"Set it to {value} or more.")


RULES = (_separate_async, _one_step_off, _fully_async)

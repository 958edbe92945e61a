"""Settings that need a package which an image may lack. verl imports each only when it gets that far."""

from collections.abc import Iterator
from dataclasses import dataclass

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rltrain.verl import backends
from rltrain.verl.backends.megatron import BRIDGES, CORE, Megatron
from rltrain.verl.config_keys import ACTOR, MODEL, ROLLOUT
from rltrain.verl.rules import files
from rltrain.verl.run import VerlRun
from rltrain.verl.source import is_installed

_STRATEGY, _LOGGER, _LIGER = f"{ACTOR}.strategy", "trainer.logger", f"{MODEL}.use_liger"
_WEIGHT_SYNC = f"{ROLLOUT}.checkpoint_engine"
_BACKEND = f"{_WEIGHT_SYNC}.backend"


@dataclass(frozen=True)
class Need:
    key: str
    value: object
    module: str
    package: str | None  # for --pip. None if it takes more than one wheel.


NEEDS = (
    Need(_STRATEGY, "veomni", "veomni", None),
    Need(_STRATEGY, "torchtitan", "torchtitan", None),
    Need(_STRATEGY, "automodel", "nemo_automodel", None),
    *(Need(_LOGGER, name, name, name) for name in ("clearml", "mlflow", "swanlab", "tensorboard", "trackio", "wandb")),
    Need(_LOGGER, "vemlp_wandb", "volcengine_ml_platform", None),
    Need(_LIGER, True, "liger_kernel", "liger-kernel"),
    Need(_BACKEND, "nccl", "cupy", None),
    Need(_BACKEND, "delta_sharded", "cupy", None),
    Need(_BACKEND, "nixl", "nixl", "nixl"),
    Need(_BACKEND, "mooncake", "mooncake", "mooncake-transfer-engine"),
    Need(_BACKEND, "kimi_ckpt_engine", "checkpoint_engine", "checkpoint-engine"),
)


def _needs(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    is_read = {
        _LIGER: backends.of(run).uses_transformers,
        _BACKEND: run.rollout_pool and not config[f"{_WEIGHT_SYNC}.custom_backend_module"],
    }
    for need in (need for need in NEEDS if is_read.get(need.key, True)):
        if need.value in (chosen if isinstance(chosen := config[need.key], list) else [chosen]):
            fix = f"Add `--pip {need.package}` to the build" if need.package else "`rlbake adopt` an image that has it"
            yield from _unless_installed(run, need.module, f"{need.key}={need.value}", f"{fix}, or change the setting.")


def _megatron(run: VerlRun) -> Iterator[Finding]:
    if run.config[_STRATEGY] != "megatron":
        return
    fix = "See docs/megatron.md for an image that has it, or train with FSDP."
    found = list(_unless_installed(run, CORE, f"{_STRATEGY}=megatron", fix))
    key = f"{ACTOR}.megatron.vanilla_mbridge"
    if not found and key in run.config:
        found += _unless_installed(run, BRIDGES[bool(run.config[key])], f"{key}={run.config[key]}", fix)
    is_swapped = run.cluster.is_rehearsal and Megatron.trains(run) and "shrink" not in run.cluster.skip
    for finding in found:
        yield warning(f"{finding.message} A real job in it would be refused.", fix) if is_swapped else finding


def _critic(run: VerlRun) -> Iterator[Finding]:
    """verl loads a critic with flash-attn whatever is set, and falls back only on TRL's value head."""
    if run.has_critic and backends.of(run).uses_transformers and not (run.cluster.is_rehearsal or is_installed("trl")):
        fix = "Build with `--flash-attn`, or use an estimator that needs no critic, such as grpo."
        yield from _unless_installed(run, "flash_attn", "A critic", fix)


def _unless_installed(run: VerlRun, module: str, subject: str, fix: str) -> Iterator[Finding]:
    if is_installed(module):
        return
    message = f"{subject} needs {module}, which this image does not have."
    if supplier := files.supplier(run):
        yield Finding(NOT_CHECKED, message, f"In the real job, {supplier} may supply it.")
    else:  # the nodes of a borrowed cluster may run another image
        yield problem(message, fix, "missing-module", is_certain=not run.cluster.is_borrowed)


RULES = (_needs, _megatron, _critic)

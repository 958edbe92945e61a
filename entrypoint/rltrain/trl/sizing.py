"""Fit trl-grpo.sh to its model and GPUs. It names, in a variable, the flags that its user has left alone."""

from collections.abc import Iterator
from pathlib import Path

from rlboot.specs import fitting, trl_checkpoints
from rlboot.specs.findings import DEFAULT, Finding
from rlboot.specs.fitting import Changes
from rlboot.specs.memory import CUDAS_OWN
from rlboot.specs.script import RECIPE_SIZES
from rltrain.trl import memory
from rltrain.trl.memory import CONTEXT, SHARE, TENSOR, ZERO3
from rltrain.trl.run import TrlRun


def fit(job: TrlRun) -> Iterator[tuple[str, Finding]]:
    """Each flag to add, and its finding. Every node comes to the same."""
    if not (left := job.env.get(RECIPE_SIZES, "").split()):
        return
    flags = job.flags

    def put(changes: Changes, reason: str) -> Iterator[tuple[str, Finding]]:
        for key, value in changes.items():
            if key in left and flags.text(key[2:], "1") != str(value):
                yield (flag := flags.put(key[2:], value)), Finding(DEFAULT, f"{flag}, {reason}")

    if saved := trl_checkpoints.saved_by(Path(flags.text("output_dir")), flags.text("resume_from_checkpoint")):
        yield from put(ZERO3 if saved.is_zero3 else {}, "as in the checkpoint")
    if not (model := job.model):
        return
    if job.gpu_bytes and model.parameters:
        gathers_it_all = flags.switch("use_peft") or flags.switch("sync_ref_model")  # as TRL does with ZeRO-3
        shardings = [{}] if saved or gathers_it_all else [{}, ZERO3]
        engines = fitting.engine_sizes(model, job.ranks_here) if flags.colocates else []
        sizes: list[Changes] = [{TENSOR: tensor, SHARE: share} for tensor, share in engines] or [{}]
        options = [{**size, **sharding} for size in sizes for sharding in shardings]
        options = [{key: value for key, value in option.items() if key in left} for option in options]
        yield from put(min(options, key=lambda option: fitting.strain(memory.usage(job, option))), "to fit the GPUs")
    if flags.colocates and (context := _longest_context(job) or model.context):
        yield from put({CONTEXT: context}, "so that prompts can be as long as the model and the cache allow")


def _longest_context(job: TrlRun) -> int | None:
    """TRL cuts no prompt short, so a limit can only make a long one fail."""
    usage = memory.usage(job, {}) if job.gpu_bytes and job.model and job.model.parameters else None
    if not (usage and (engine := usage.engine) and engine.model.context):
        return None
    least = memory.PROMPT + job.flags.count("max_completion_length", 256)
    cache = engine.cache - max(0, usage.phases[0].total + CUDAS_OWN - usage.gpu)
    fitting_tokens = int(cache / 2 / engine.model.cache_per_token(engine.tensor)) // 1024 * 1024
    return min(engine.model.context, max(least, fitting_tokens))

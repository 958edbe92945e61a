"""Train the tiny task with the image's own recipe, ignoring any model or data that the user baked in or set."""

import os
from collections.abc import Sequence
from statistics import fmean

from rlboot import trainers
from rlboot.smoke.base import FailedError, output_of
from rlboot.specs.folders import TINY
from rlboot.specs.image import Image
from rlboot.specs.report import Step
from rlboot.util.wording import count

_IGNORED_VARIABLES = ("MODEL", "DATA", "RLBAKE_MODELS", "RLBAKE_DATASETS", "WANDB_API_KEY")
_MIN_GAIN = 0.1  # in mean reward, which starts near 0.04; a healthy run gains several times this


def train(image: Image, *, on_gpus: bool) -> list[Step]:
    trainer = trainers.of(image)
    if not TINY.exists():
        raise FailedError(f"this image has no tiny model in {TINY}. If it was adopted, `rlbake adopt` printed why")
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in _IGNORED_VARIABLES and "SM_CHANNEL_" not in name
    }
    gpus = int(env["RLBOOT_GPU_NODES"]) * int(env["RLBOOT_GPUS_PER_NODE"])
    if not (command := trainer.smoke_command(TINY, gpus if on_gpus else 0)):
        raise FailedError(f"rlboot has no recipe for {image.trainer}. Give that trainer a smoke_command")
    output = output_of(command, env).encode()
    if fault := trainer.hidden_fault_in(output):
        raise FailedError(fault)
    return trainer.steps_in(output)


def require_steps(steps: Sequence[Step], least: int) -> list[float]:
    rewards = [step.reward for step in steps if step.reward is not None]
    if len(steps) < least or len(rewards) < len(steps):
        raise FailedError(
            f"the trainer reported {count(len(steps), 'step')}, {len(rewards)} with a finite reward;"
            f" it must report at least {least}, all with a finite reward"
        )
    return rewards


def require_learning(steps: Sequence[Step]) -> str:
    rewards = require_steps(steps, 6)
    first, last = fmean(rewards[:3]), fmean(rewards[-3:])
    summary = f"the mean reward went from {first:.2f} to {last:.2f} in {len(steps)} steps"
    if last - first < _MIN_GAIN:
        raise FailedError(f"the model did not learn: {summary}")
    return summary

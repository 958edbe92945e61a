"""Train the tiny task with the image's own recipe, ignoring any model or data that the user baked in or set."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from rlboot import trainers
from rlboot.smoke.base import Check, FailedError, is_on_the_head, output_of
from rlboot.specs.folders import TINY
from rlboot.specs.image import Image
from rlboot.specs.report import Step
from rlboot.system.network import LOOPBACK, free_port
from rlboot.util.wording import count

_IGNORED_VARIABLES = ("MODEL", "DATA", "RLBAKE_MODELS", "RLBAKE_DATASETS", "WANDB_API_KEY")
_MIN_GAIN = 0.1  # in mean reward, which starts near 0.04; a healthy run gains several times this


def on_gpus(image: Image, *, is_simulated: bool = False) -> Iterator[Check]:
    if image.trainer:
        yield Check("training", lambda: two_steps(image, is_simulated=is_simulated))
    if trainers.of(image).can_use_a_server and is_on_the_head() and int(os.environ["RLBOOT_GPUS_PER_NODE"]) > 1:
        yield Check("server", lambda: _with_a_server(image, is_simulated=is_simulated))


def two_steps(image: Image, before: Sequence[str] = (), tiny: Path = TINY, *, is_simulated: bool = False) -> str:
    """`before` goes in front of the recipe's command."""
    gpus = int(os.environ["RLBOOT_GPU_NODES"]) * int(os.environ["RLBOOT_GPUS_PER_NODE"])
    variables = [f"MODEL={tiny}/gpu-model", f"DATA={tiny}/data"]
    variables += ["TORCH_COMPILE_DISABLE=1"] * is_simulated  # the simulator does no arithmetic in compiled code
    recipe = trainers.of(image).smoke_command(gpus, is_simulated=is_simulated)
    with _scratch() as scratch:
        steps = _train(image, ["env", *variables, *before], recipe, tiny, scratch)
        if not is_on_the_head():
            return "this node trained"
        if not any(scratch.rglob("*.safetensors")):
            raise FailedError("the trainer saved no model")
    rewards = require_steps(steps, 2)
    return f"{len(rewards)} GRPO steps with {image.engine}, which had the trainer's weights at each, and a save"


def rehearse(image: Image) -> list[Step]:
    with _scratch() as scratch:
        return _train(image, [], trainers.of(image).smoke_command(0, is_simulated=False), TINY, scratch)


@contextmanager
def _scratch() -> Iterator[Path]:
    """Where the trainer saves. Under Apptainer, /tmp is the host's, and other jobs use it too."""
    with tempfile.TemporaryDirectory(prefix="rlboot-smoke-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _with_a_server(image: Image, *, is_simulated: bool) -> str:
    """A job of its own on the head, since a server starts before the job does."""
    alone = {"NODES": 1, "RANK": 0, "HEAD": LOOPBACK, "SERVER_GPUS": 1, "PORT": free_port(), "SETUP": "", "SIDECAR": ""}
    variables = [f"RLBOOT_{name}={value}" for name, value in {**alone, "OUTPUT": ""}.items()]
    return two_steps(image, [*variables, sys.executable, "-I", "-m", "rlboot"], is_simulated=is_simulated)


def _train(image: Image, before: Sequence[str], recipe: Sequence[str], tiny: Path, scratch: Path) -> list[Step]:
    if not tiny.exists():
        raise FailedError(f"this image has no tiny model in {tiny}. If it was adopted, `rlbake adopt` printed why")
    if not recipe:
        raise FailedError(f"rlboot has no recipe for {image.trainer}. Give that trainer a smoke_command")
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in _IGNORED_VARIABLES and "SM_CHANNEL_" not in name
    }
    env |= {"CHECKPOINTS": str(scratch), "RLBOOT_MODEL_DIR": str(scratch / "model")}
    output, trainer = output_of([*before, *recipe], env).encode(), trainers.of(image)
    if fault := trainer.hidden_fault_in(output, on_gpus=os.environ.get("RLBOOT_REHEARSE") != "1"):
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

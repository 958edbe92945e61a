"""In rlbake's images, a .pth file calls `intercept` as each Python process of a job starts. So it imports little."""

import os
import sys

LAUNCHED = "RLBOOT_LAUNCHED"  # set for the launcher and all below it, which are not to be intercepted again
TRL_MODULES = ("trl.scripts.grpo", "rltrain.trl.grpo", "trl_launch.grpo")


def intercept() -> None:
    """If this process is to be a trainer, become the launcher, with the same interpreter and the same words."""
    words = sys.orig_argv[1:]
    own = len(words) - len(sys.argv) + 1  # the interpreter's options, and the module or file
    if own > 0 and LAUNCHED not in os.environ and (trainer := _trainer(words[own - 1].removeprefix("-m"))):
        command = [sys.executable, "-m", "rltrain.launcher", trainer, str(own), *words]
        os.execve(sys.executable, command, {**os.environ, LAUNCHED: "1"})


def _trainer(program: str) -> str | None:
    if program == "verl.trainer.main_ppo" or os.path.realpath(program).endswith("/verl/trainer/main_ppo.py"):
        return "verl"
    if program.rpartition("/")[2] not in ("torchrun", "torch.distributed.run"):
        return None
    if any(word == "verl.trainer.sft_trainer" or word.endswith("verl/trainer/sft_trainer.py") for word in sys.argv):
        return "verl-sft"
    return "trl" if "PET_NNODES" in os.environ and any(word in TRL_MODULES for word in sys.argv) else None

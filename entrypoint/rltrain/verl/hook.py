"""In rlbake's images, a .pth file calls `intercept` as each Python process of a job starts."""

import os
import sys

TRAINER = "verl.trainer.main_ppo"


def intercept() -> None:
    """If this process is to be the trainer, become its launcher, with the same interpreter and the same words."""
    words = sys.orig_argv[1:]
    own = len(words) - len(sys.argv) + 1  # the interpreter's options, and the module or file
    program = words[own - 1] if own > 0 else ""
    if program.removeprefix("-m") == TRAINER or os.path.realpath(program).endswith("/verl/trainer/main_ppo.py"):
        os.execv(sys.executable, [sys.executable, "-m", "rltrain.verl", str(own), *words])

"""In an image with TRL, a .pth file calls `intercept` as each Python process of a job starts."""

import os
import sys

_TRAINERS = ("trl.scripts.grpo", "rltrain.trl.grpo", "trl_launch.grpo")


def intercept() -> None:
    """If this is torchrun, about to start TRL's GRPO script, check the flags and add those that are missing."""
    if "PET_NNODES" not in os.environ:
        return
    program = sys.orig_argv[len(sys.orig_argv) - len(sys.argv)]
    at = next((place for place, word in enumerate(sys.argv) if word in _TRAINERS), None)
    if at and program.rpartition("/")[2] in ("torchrun", "torch.distributed.run"):
        from rltrain.trl import launcher

        sys.argv += launcher.prepare(sys.argv[1:at], sys.argv[at + 1 :])

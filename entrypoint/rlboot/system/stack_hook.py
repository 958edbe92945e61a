"""Lets a Python process show its own stacks, for platforms that forbid py-spy's ptrace.

In rlbake's images, a .pth file calls `install` in every Python process that has the variable set.
"""

import faulthandler
import os

VARIABLE = "RLBOOT_STACKS_FILE"
SIGNAL = 40  # a real-time signal, which nothing else here uses


def install() -> None:
    try:
        faulthandler.register(SIGNAL, os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND), all_threads=True)
    except OSError:
        return

"""A script's `pip install`, which reaches only the head, and under `check` has no network."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence

from rlboot.specs.findings import NOT_CHECKED, Finding, warning
from rltrain.script import notes

_IMPATIENT = {"PIP_RETRIES": "0", "PIP_TIMEOUT": "2", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# An index that cannot be reached looks to pip like one with no versions.
_NO_NETWORK = re.compile(
    r"No matching distribution|Could not resolve|Failed to (resolve|establish|connect)|Connection ?(Error|failed)"
    r"|Max retries exceeded|unable to access",
    re.IGNORECASE,
)


def main(arguments: Sequence[str]) -> int:
    nodes = int(os.environ.get("RLBOOT_GPU_NODES" if notes.is_check() else "RLBOOT_NODES", 1))
    if nodes > 1 and "PET_NNODES" not in os.environ:  # with torchrun, every node runs the script
        message = f"The script's `pip install` reaches only the head, of {nodes} nodes."
        fix = "Bake the package in with `rlbake build --pip`, or install it on every node with RLBOOT_SETUP."
        notes.once(warning(message, fix))
    command, env = [sys.executable, "-m", "pip", *arguments], {**os.environ, "RLBOOT_LAUNCHED": "1"}
    if not notes.is_check():
        os.execve(sys.executable, command, env)

    done = subprocess.run(command, env=env | _IMPATIENT, stderr=subprocess.PIPE, text=True, errors="replace")
    if done.returncode and _NO_NETWORK.search(done.stderr) and "--no-index" not in arguments:
        message = "The script's `pip install` needs the network, so the job was checked without those packages."
        notes.once(Finding(NOT_CHECKED, message, "Bake them in with `rlbake build --pip`."))
        (notes.folder() / "supplier").write_text("the script's `pip install`")  # the hook tells the later commands
        return 0
    sys.stderr.write(done.stderr)
    return done.returncode

"""Run a command on simulated GPUs, in a throwaway container."""

from rlboot.specs.folders import SIMULATOR
from support.programs import ROOT, run
from support.rehearsals import INSIDE

_START = f"""
import json, os, subprocess, sys
os.environ |= json.loads(subprocess.check_output([sys.executable, "{SIMULATOR}/install.py", *sys.argv[1:3]]))
os.execvp(sys.argv[3], sys.argv[3:])
"""


def simulate(image, *command, gpu="l40s", gpus=1, options=(), **how):
    mounts = [f"--volume={ROOT / 'simulator'}:{SIMULATOR}:ro", f"--volume={INSIDE}:/tests:ro"]
    start = ["docker", "run", "--rm", "-i", "--network=none", "--shm-size=8g", "--entrypoint=python", *mounts, *options]
    return run(*start, image, "-c", _START, gpu, gpus, *command, timeout=3000, **how)

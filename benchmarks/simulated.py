"""The GPU's code path on one simulated GPU: the wait for the first step, with the fork server and without."""

from collections.abc import Iterator

from benchmarks import programs
from benchmarks.table import Row, Target
from rlbake.paths import ROOT
from rlboot.specs.folders import SIMULATOR, TINY
from rlboot.trainers.verl import Verl

_FLAGS = (
    f"--volume={ROOT / 'simulator'}:{SIMULATOR}:ro",
    "--entrypoint=python",
    f"--env=MODEL={TINY}/gpu-model",
    f"--env=DATA={TINY}/data",
    "--env=TORCH_COMPILE_DISABLE=1",
)
_ON_THE_SIMULATOR = f"""
import json, os, subprocess, sys
os.environ |= json.loads(subprocess.check_output([sys.executable, "{SIMULATOR}/install.py", "l40s", "1"]))
os.execvp("rlboot", ["rlboot", *sys.argv[1:]])
"""


def _once(*how: str) -> float:
    with programs.nodes() as nodes:
        nodes.start(*_FLAGS, *how, "-c", _ON_THE_SIMULATOR, *Verl().smoke_command(1, is_simulated=True))
        began = nodes.await_line("phase: gather")[0]  # the simulator has been compiled
        return nodes.await_line("critic/score/mean:", patience=1500)[0] - began


def measure(runs: int) -> Iterator[Row]:
    image = programs.built("cuda")
    pairs = [(_once("--env=RLBOOT_FORK_SERVER=1", image), _once(programs.NO_FORKS, image)) for _ in range(runs)]
    ours, cold = zip(*pairs, strict=True)
    what = "A simulated GPU, with the fork server: the first step is done"
    yield Row(what, "s", ours, "without it", cold, Target(0.7, is_ratio=True))

"""A rehearsal on two nodes, from the first `docker run` to the first step, beside an earlier commit's."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import programs
from benchmarks.table import Row
from rlbake.paths import ROOT

_NODES = 2
# An earlier rlboot lets `datasets` try to report each load, and no benchmark may.
_FLAGS = ("--env=RLBOOT_REHEARSE=1", "--env=HF_UPDATE_DOWNLOAD_COUNTS=0")
# The head's lines that divide the wait, and what has happened by each.
_MILESTONES = {
    "Starting the job.": "Ray is up, and the device tests have passed",
    "Connected to Ray cluster": "the job is checked, and verl's driver has imported verl",
    "(TaskRunnerV1 pid=": "verl's controller has imported it again",
    "Training Progress": "its storage, workers and rollout have too, and hold the model",
    "critic/score/mean:": "the first step is done",
}


def _image_of(commit: str) -> str:
    if ":" in commit:  # an image that is built already
        return commit
    tag = "rlbake-bench-earlier:latest"
    with tempfile.TemporaryDirectory() as folder:
        programs.run("git", "-C", ROOT, "archive", f"--output={folder}/tree.tar", commit)
        programs.run("tar", "-C", folder, "-xf", Path(folder, "tree.tar"))
        its_code = {"PYTHONPATH": f"{folder}/src:{folder}/entrypoint"}
        programs.run(sys.executable, *programs.RLBAKE[1:], "build", "cuda", f"--tag={tag}", env=its_code)
    return tag


def _once(image: str) -> list[float]:
    """Seconds to each milestone."""
    with programs.nodes() as nodes:
        began = time.time()
        for rank in range(_NODES):
            nodes.start(*programs.identity(rank, _NODES), *_FLAGS, image, "grpo.sh")
        return [nodes.await_line(marker, patience=600)[0] - began for marker in _MILESTONES]


def measure(runs: int, commit: str) -> Iterator[Row]:
    images = (programs.built("cuda"), _image_of(commit))
    pairs = [[_once(image) for image in images] for _ in range(runs)]
    for index, what in enumerate(_MILESTONES.values()):
        ours, earlier = zip(*((now[index], then[index]) for now, then in pairs), strict=True)
        yield Row(f"Rehearsal: {what}", "s", ours, f"`{commit}`", earlier)

"""A rehearsal on two nodes: the wait for its first step and its memory, beside another way to run it."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from huggingface_hub import hf_hub_download

from benchmarks import programs
from benchmarks.table import Row, Target

_NODES = 2
_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# An earlier rlboot lets `datasets` try to report each load, and no benchmark may.
_FLAGS = ("--env=RLBOOT_REHEARSE=1", "--env=HF_UPDATE_DOWNLOAD_COUNTS=0")
# The head's lines that divide the wait, and what has happened by each.
_MILESTONES = {
    "Starting the job.": "Ray is up, and the device tests have passed",
    "Connected to Ray cluster": "the job is checked, and verl's driver has started",
    "(TaskRunnerV1 pid=": "verl's controller has started",
    "Training Progress": "its storage, workers and rollout hold the model",
    "critic/score/mean:": "the first step is done",
}


def _image_of(commit: str) -> str:
    tag = "rlbake-bench-earlier:latest"
    with programs.edited_rlbake(commit) as env:
        programs.run(*programs.RLBAKE, "build", "cuda", f"--tag={tag}", env=env)
    return tag


def _once(*how: str) -> list[float]:
    """Seconds to each milestone, and then the peak memory. `how` is the end of `docker run`'s flags, and the image."""
    with programs.nodes() as nodes, ThreadPoolExecutor() as beside:
        began = time.time()
        for rank in range(_NODES):
            nodes.start(*programs.identity(rank, _NODES), *_FLAGS, *how, "grpo.sh", "trainer.total_training_steps=2")
        memory = beside.submit(nodes.peak_memory)
        return [*(nodes.await_line(marker, patience=900)[0] - began for marker in _MILESTONES), memory.result()]


def measure(runs: int, commit: str | None = None) -> Iterator[Row]:
    image = programs.built("cuda")
    beside, other = (f"`{commit}`", [_image_of(commit)]) if commit else ("no fork server", [programs.NO_FORKS, image])
    ours, theirs = zip(*((_once(image), _once(*other)) for _ in range(runs)), strict=True)
    *earlier, last = _MILESTONES.values()
    rows = [*((what, "s", None) for what in earlier), (last, "s", 0.4), ("peak memory", "GB", 0.5)]
    for (what, unit, ratio), now, then in zip(rows, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        yield Row(f"Rehearsal: {what}", unit, now, beside, then, Target(ratio, is_ratio=True) if ratio else None)


def small_model(runs: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
            hf_hub_download(_SMALL_MODEL, file, local_dir=folder)
        how = (f"--volume={folder}:/model:ro", "--env=MODEL=/model", programs.built("cuda"))
        peaks = [_once(*how)[-1] for _ in range(runs)]
    yield Row("Rehearsal of SmolLM2-135M: peak memory", "GB", peaks, target=Target(8))

"""From a worker's death to the next finished step: restarting in place, beside starting the whole job again."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import programs
from benchmarks.table import Row, Target
from rlbake.errors import RlbakeError

_JOB = ("grpo.sh", "trainer.save_freq=1", "trainer.total_training_steps=999", "trainer.test_freq=-1")
_STEP = "critic/score/mean:"


@contextmanager
def _running(image: str, out: str, restarts: int) -> Iterator[Iterator[str]]:
    flags = ["--nodes=2", "--rehearse", "--offline", f"--out={out}", f"--restarts={restarts}", f"--env=MARK={out}"]
    command = [*programs.RLBAKE, "run", image, *flags, "--", *_JOB]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as job:
        try:
            yield iter(job.stdout or ())
        finally:
            job.terminate()
            job.communicate()


def _await(lines: Iterator[str], marker: str) -> None:
    if not any(marker in line for line in lines):
        raise RlbakeError(f"The job ended before it printed {marker!r}.", "Try `make demo`.")


def _kill_the_worker(out: str) -> float:
    workers = programs.run("docker", "ps", "--quiet", "--filter=label=rlbake.run", "--filter=name=node-1$").split()
    own = next(node for node in workers if out in programs.run("docker", "inspect", "-f{{.Config.Env}}", node))
    programs.run("docker", "kill", own)
    return time.monotonic()


def _once(image: str, *, in_place: bool) -> float:
    with tempfile.TemporaryDirectory() as out:
        with _running(image, out, int(in_place)) as lines:
            _await(lines, _STEP)
            killed = _kill_the_worker(out)
            if in_place:
                _await(lines, "Trying again.")
                _await(lines, _STEP)
                return time.monotonic() - killed
            list(lines)
        with _running(image, out, 0) as lines:
            _await(lines, _STEP)
            return time.monotonic() - killed


def measure(runs: int) -> Iterator[Row]:
    image = programs.built("cuda")
    ours, whole = zip(*((_once(image, in_place=True), _once(image, in_place=False)) for _ in range(runs)), strict=True)
    what = "Rehearsal: from a killed worker to the next step"
    yield Row(what, "s", ours, "the whole job again", whole, Target(0.7, is_ratio=True))

"""What rlboot costs while the job runs: memory, CPU, and the speed at which it passes the job's output on."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import programs
from benchmarks.table import Row, Target

_NODES = 4
_ANSWER = "ANSWER "


def _once(image: str) -> dict[str, float]:
    """The head's output goes nowhere, since Docker's own log is slower than rlboot. The job's answer goes round it."""
    script = 'echo "$0" >/tmp/job.py; mkfifo /tmp/answer; cat /tmp/answer & exec rlboot python /tmp/job.py >/dev/null'
    job = Path(__file__).with_name("printing_job.py").read_text()
    with programs.nodes() as nodes:
        for rank in range(_NODES):
            nodes.start(*programs.identity(rank, _NODES), "--entrypoint=bash", image, "-c", script, job)
        figures: dict[str, float] = json.loads(nodes.await_line(_ANSWER)[1])
    return figures


def measure(runs: int) -> Iterator[Row]:
    image = programs.built("cuda")  # on slim, rlboot would not look for verl's steps
    found = [_once(image) for _ in range(runs)]
    for key, what, unit, target in (
        ("memory", "The head's `rlboot` while the job runs: peak memory", "MB", Target(40)),
        ("cpu", "Its share of a core", "%", Target(1)),
        ("trainer", "200 MB of a trainer's output passes at", "MB/s", Target(50, is_floor=True)),
        ("trainer, searched", "It has been searched for causes at", "MB/s", None),
        ("prose", "200 MB of English prose passes at", "MB/s", Target(50, is_floor=True)),
        ("prose, searched", "It has been searched for causes at", "MB/s", None),
    ):
        yield Row(what, unit, [figures[key] for figures in found], target=target)

"""Four slim nodes: how soon the job starts, and how soon the nodes are gone after it, or after one is killed."""

import shlex
import time
from collections.abc import Callable, Iterator

from benchmarks import programs
from benchmarks.table import NEVER, Row, Target
from rlboot.runtimes.ray.daemons import GCS_PORT, PRIVATE

_NODES = 4
_PATIENCE = 15
_RAY_ENV = {**PRIVATE, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "not-a-secret"}  # as under rlboot
_STARTED, _ENDED = "job started", "job ended"
# Long enough for the cluster to settle. The quotes keep a launcher's echo of the command from passing for its output.
_JOB = 'echo job "started"; sleep {seconds}; echo job "ended"'

Launcher = Callable[[str, int, str], list[str]]  # `docker run`'s arguments, from the image, the rank and the job


def _rlboot(image: str, rank: int, job: str) -> list[str]:
    return [*programs.identity(rank, _NODES), image, "sh", "-c", job]


def _without_rlboot(image: str, script: str) -> list[str]:
    return [*(f"--env={name}={value}" for name, value in _RAY_ENV.items()), "--entrypoint=bash", image, "-c", script]


def _bare_ray(image: str, rank: int, job: str) -> list[str]:
    """The best of the usual scripts: it polls, and counts the nodes without the cost of `ray.init()`."""
    if rank:
        poll = f"until (: </dev/tcp/head/{GCS_PORT}) 2>/dev/null; do sleep 0.1; done"
        return _without_rlboot(image, f"{poll}; ray start --address=head:{GCS_PORT} --block")
    count = f"RAY_ADDRESS=head:{GCS_PORT} python /opt/rlbake/lib/rlboot/probes/nodes.py {_NODES} 0"
    start = f"ray start --head --port={GCS_PORT} --include-dashboard=false"
    return _without_rlboot(image, f"set -e; {start}; {count}; {job}")


def _symmetric_run(image: str, _rank: int, job: str) -> list[str]:
    launcher = f"ray symmetric-run --address=head:{GCS_PORT} --min-nodes={_NODES}"
    return _without_rlboot(image, f"exec {launcher} -- sh -c {shlex.quote(job)}")


def _time(image: str, launcher: Launcher, *, then: str = "") -> tuple[float, float]:
    """Seconds to the job's first line; and to the last exit, from the job's `end` or from the `kill` of a worker."""
    with programs.nodes() as nodes:
        began = time.time()
        for rank in range(_NODES):
            nodes.start(*launcher(image, rank, _JOB.format(seconds=5 if then == "end" else 600)))
        start = nodes.await_line(_STARTED)[0] - began
        if then == "end":
            since = nodes.await_line(_ENDED)[0]
        elif then == "kill":
            time.sleep(5)
            since = time.time()
            programs.run("docker", "kill", nodes.names[-1])
        return start, time.time() - since if then and nodes.have_ended(_PATIENCE) else NEVER


def measure(runs: int) -> Iterator[Row]:
    image = programs.built("slim")
    _time(image, _rlboot)  # so that every launcher finds the image's files in memory
    starts: dict[Launcher, list[float]] = {_rlboot: [], _bare_ray: [], _symmetric_run: []}
    exits: dict[tuple[Launcher, str], list[float]] = {}
    for then in ("end", "kill") * runs:
        for launcher, samples in starts.items():
            start, last_exit = _time(image, launcher, then="" if launcher is _bare_ray else then)
            samples.append(start)
            exits.setdefault((launcher, then), []).append(last_exit)

    what, rival = f"{_NODES} `slim` nodes, first `docker run` to the job's first line", "`ray symmetric-run`"
    yield Row(what, "s", starts[_rlboot], "bare `ray start`", starts[_bare_ray], Target(1, is_ratio=True))
    yield Row("The same", "s", starts[_rlboot], rival, starts[_symmetric_run], Target(0.7, is_ratio=True))
    for then, event, limit in (("end", "The job's end", 3), ("kill", "A killed node", 5)):
        what = f"{event} to the last container's exit"
        yield Row(what, "s", exits[_rlboot, then], rival, exits[_symmetric_run, then], Target(limit))

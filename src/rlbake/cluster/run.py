"""Run a job on a local cluster, from the first container to the last file."""

import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import docker

from rlbake.cluster import gpus, results
from rlbake.cluster.containers import Containers
from rlbake.cluster.logs import Follower
from rlbake.cluster.plan import Request, plan
from rlbake.console import say
from rlboot.specs.verdict import Outcome

# Nodes normally end together. One that fails before it has joined cannot tell the others.
_SECONDS_FOR_THE_REST = 20
_POLL_SECONDS = 0.1


def run(client: docker.DockerClient, request: Request) -> int:
    """Returns the job's exit code, with its files in `request.out`."""
    results.prepare(request.out)
    vendor = client.images.get(request.image).labels.get("rlbake.gpu")
    nodes = plan(request, gpus.on_host(client, vendor), secrets.token_hex(32))
    containers = Containers(client, request)
    with _interruptions() as interruptions:
        try:
            containers.create(nodes)
            restored = results.restore_checkpoints(containers, request)
            followers = [
                Follower(container, node.name, rank, request.out / "logs" / f"{node.name}.log", quiet=request.quiet)
                for rank, (node, container) in enumerate(zip(nodes, containers.nodes, strict=True))
            ]
            for container in containers.nodes:
                container.start()
        except BaseException:
            containers.remove()
            raise
        try:
            return _wait(containers, followers, interruptions)
        finally:
            results.collect(containers, request, restored)
            containers.remove()


@contextmanager
def _interruptions() -> Iterator[list[int]]:
    """Count Ctrl-C and its kin in place of raising, so that clearing up is never cut short."""
    received: list[int] = []
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _frame: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(containers: Containers, followers: list[Follower], interruptions: list[int]) -> int:
    exit_codes: dict[int, int] = {}  # in the order in which the nodes ended
    handled, stop_at = 0, None
    while len(exit_codes) < len(followers):
        time.sleep(_POLL_SECONDS)
        for rank, follower in enumerate(followers):
            if rank not in exit_codes and not follower.is_alive():
                exit_codes[rank] = containers.nodes[rank].wait()["StatusCode"]
                stop_at = stop_at or time.monotonic() + _SECONDS_FOR_THE_REST
        if len(interruptions) > handled:
            containers.signal("SIGKILL" if handled else "SIGTERM")
            say("Killing the nodes." if handled else "Stopping the job. Press Ctrl-C again to kill it.")
            handled += 1
        elif stop_at and time.monotonic() > stop_at:
            containers.signal("SIGTERM")
            stop_at = float("inf")
    if len(set(exit_codes.values())) == 1:
        return exit_codes[0]
    # They differ when a node was killed, and then the others' word for it counts.
    return Outcome.LOST.exit_code if Outcome.LOST.exit_code in exit_codes.values() else _first_failure(exit_codes)


def _first_failure(exit_codes: dict[int, int]) -> int:
    return next(code for code in exit_codes.values() if code)

"""Run a job on a local cluster: create the containers, wait for them, and collect their files."""

import secrets
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container

from rlbake.cluster import gpus, results
from rlbake.cluster.containers import Containers
from rlbake.cluster.logs import Follower
from rlbake.cluster.plan import Request, plan
from rlbake.console import say
from rlbake.view import View
from rlboot.specs.report import Report
from rlboot.specs.verdict import Outcome

# Nodes normally exit together. One that fails before it has joined cannot tell the others.
_SECONDS_FOR_THE_REST = 20
_SECONDS_BETWEEN_SIGTERMS = 1  # PID 1 drops a signal that arrives before it has set its handler
_POLL_SECONDS = 0.1
_STOPPED, _KILLED = Outcome.STOPPED.exit_code, 128 + signal.SIGKILL


def run(client: docker.DockerClient, request: Request, view: View | None = None) -> int:
    """Returns the job's exit code, with its files in `request.out`. A view is shown in place of the nodes' output."""
    with _Interrupts() as interrupts, view or nullcontext():
        results.prepare(request.out)
        exit_code = _run(client, request, interrupts, view)
        if exit_code == _STOPPED and not (request.out / "report.json").exists():
            verdict = Outcome.STOPPED.because("The job was stopped before any node wrote a report.")
            Report(verdict, request.platform, request.nodes, request.rehearse).write(request.out)
        return exit_code


def _run(client: docker.DockerClient, request: Request, interrupts: "_Interrupts", view: View | None) -> int:
    vendor = client.images.get(request.image).labels.get("rlbake.gpu")
    nodes = plan(request, gpus.on_host(client, vendor), secrets.token_hex(32))
    containers, followers = Containers(client, request), list[Follower]()

    def start(rank: int) -> Follower:
        name, container = nodes[rank].name, containers.nodes[rank]
        log = request.out / "logs" / f"{name}.log"
        follower = Follower(container, name, rank, log, quiet=request.quiet, view=view)
        container.start()
        return follower

    def replace(rank: int) -> Follower:
        say(f"{nodes[rank].name} was killed. Starting it again.", "yellow")
        with suppress(APIError):
            return start(rank)
        containers.replace(rank, nodes[rank])
        return start(rank)

    try:
        containers.create(nodes, interrupts.check)
        with interrupts.raising():  # the copy can take minutes
            restored = results.restore_checkpoints(containers, request)
        followers += (start(rank) for rank in range(len(nodes)) if not interrupts.count)
        if not followers:
            raise _Interrupted
    except _Interrupted:
        # Nothing is collected: checkpoints that were only partly copied in would count as pruned by the job.
        say("Interrupted. No node was started.")
        containers.remove()
        return _STOPPED
    except BaseException:
        containers.remove()
        raise
    try:
        with results.following_the_metrics(containers, request.out):
            return _wait(containers, followers, interrupts, replace)
    finally:
        results.collect(containers, request, restored)
        containers.remove()


class _Interrupted(BaseException):
    """Not an Exception, so that the Docker SDK neither catches nor wraps it."""


class _Interrupts:
    """Counts SIGINT, SIGTERM and SIGHUP instead of raising, so that cleanup always finishes."""

    def __init__(self) -> None:
        self.count, self._raises = 0, False

    def __enter__(self) -> "_Interrupts":
        numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
        self._old_handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        return self

    def __exit__(self, *_exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, *_arguments: object) -> None:
        self.count += 1
        if self._raises:
            self._raises = False
            raise _Interrupted

    def check(self) -> None:
        if self.count:
            raise _Interrupted

    @contextmanager
    def raising(self) -> Iterator[None]:
        self._raises = True
        try:
            self.check()
            yield
        finally:
            self._raises = False


def _wait(
    containers: Containers, followers: list[Follower], interrupts: _Interrupts, replace: Callable[[int], Follower]
) -> int:
    replaced = Counter[int]()
    exit_codes: dict[int, int] = {}  # in the order in which the nodes exited
    handled, next_sigterm, was_stopped = 0, float("inf"), False
    while len(exit_codes) < len(followers):
        time.sleep(_POLL_SECONDS)
        if interrupts.count > handled:
            say("Killing the nodes." if handled else "Stopping the job. Press Ctrl-C again to kill it.")
            was_stopped |= not exit_codes
            handled, next_sigterm = handled + 1, 0
        if time.monotonic() > next_sigterm:
            containers.signal("SIGKILL" if handled > 1 else "SIGTERM")
            next_sigterm = time.monotonic() + _SECONDS_BETWEEN_SIGTERMS
        for rank, follower in enumerate(followers):
            if rank not in exit_codes and not follower.is_alive():
                code = _exit_code(containers.nodes[rank])
                was_killed = code == _KILLED and not follower.has_a_verdict
                if rank and was_killed and not (exit_codes or handled) and replaced[rank] < _restarts(containers):
                    followers[rank] = replace(rank)
                    replaced[rank] += 1
                    continue
                exit_codes[rank] = _STOPPED if code == _KILLED and handled > 1 else code
                next_sigterm = min(next_sigterm, time.monotonic() + _SECONDS_FOR_THE_REST)
    if replaced and followers[0].has_a_verdict:  # a replacement may have come too late to hear it
        return exit_codes[0]
    codes = list(exit_codes.values())
    if was_stopped and _STOPPED in codes:
        return _STOPPED
    # The codes differ when a node was killed. The other nodes then report it as lost, which says more.
    return Outcome.LOST.exit_code if Outcome.LOST.exit_code in codes else next(filter(None, codes), 0)


def _exit_code(container: Container) -> int:
    try:
        return int(container.wait()["StatusCode"])
    except NotFound:
        return _KILLED


def _restarts(containers: Containers) -> int:
    """The image may set it too."""
    env = dict(entry.partition("=")[::2] for entry in containers.nodes[0].attrs["Config"]["Env"])
    return int(given) if (given := env.get("RLBOOT_RESTARTS", "").strip()).isdecimal() else 0

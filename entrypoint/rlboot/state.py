"""A Node lasts as long as its container. An Attempt is one try of the job on it, and owns all that the try starts."""

import asyncio
import os
import secrets
import shlex
import shutil
import signal
import socket
import tempfile
import time
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Any

from rlboot import trainers
from rlboot.link.channel import Channel
from rlboot.link.hub import Hub
from rlboot.platforms import Cluster, contract_of
from rlboot.results.alarms import Alarms
from rlboot.specs.events import History, Saved
from rlboot.specs.facts import Facts
from rlboot.specs.gpus import Gpus
from rlboot.specs.image import Image
from rlboot.specs.report import Phases, Report
from rlboot.specs.settings import ON, SHUTDOWN_SECONDS, Settings
from rlboot.specs.verdict import DEADLINE, Outcome, Verdict, VerdictError
from rlboot.system import gpus, network, resources
from rlboot.system.fork_server import ForkServer
from rlboot.system.processes import Processes
from rlboot.system.scripts import script_in, script_text
from rlboot.system.signals import Signals
from rlboot.util.console import say
from rlboot.util.files import write_error
from rlboot.util.redaction import redacted, redacted_data, remember

_SECONDS_BETWEEN_REMINDERS = 30
_SECONDS_FOR_DAEMONS_TO_END = 0.3
_MOST_TEXTS, _LONGEST_TEXT = 300, 500  # of the command and the settings, since a report is one message on the link


class Node:
    def __init__(
        self, arguments: Sequence[str], cluster: Cluster, settings: Settings, processes: Processes, signals: Signals
    ) -> None:
        self.arguments, self.cluster, self.settings, self.image = arguments, cluster, settings, Image.load()
        self.trainer, self.contract = trainers.of(self.image), contract_of(cluster.platform)
        self.processes, self.signals = processes, signals
        self.link: Hub | Channel | None = None  # the head's end, or a worker's once it has joined
        # What every attempt's environment starts from.
        self.env = {name: value for name, value in os.environ.items() if name != "RLBOOT_TOKEN"}
        self.output = settings.output or _default_output(cluster)
        self.facts = Facts(
            rank=cluster.rank,
            name=cluster.host(cluster.rank) or socket.gethostname(),
            inputs=self.image.inputs,
            versions=self.image.versions(),
            rehearsing=settings.rehearse,
            gpus=Gpus(),
            shared_memory=resources.free_shared_memory(),
            output_error=(error := write_error(self.output)) and f"{self.output}: {error}",
        )
        self.started = time.time()
        self.folder: Path | None = None  # the job's working folder, once the platform has prepared it
        self.deadline = _deadline(settings, cluster, self.started)
        self.saved: Saved | None = None  # the last complete checkpoint of the attempts so far
        self.alarms = Alarms(is_rehearsal=settings.rehearse)
        self.has_run_setup = False
        self.spare_folders: dict[str, Path] = {}

    @cached_property
    def fork_server(self) -> ForkServer:
        return ForkServer(self.processes)

    async def find_gpus(self) -> None:
        """Once. A GPU that has gone by a later attempt then fails its test."""
        if not (self.settings.rehearse or self.facts.gpus.count):
            vendor = self.image.gpu.vendor if self.image.gpu else None
            self.facts = replace(self.facts, gpus=await gpus.find(vendor, self.processes, self.env))

    async def prepare(self) -> None:
        """Do what the platform expects before a job, such as fetching its code. Once is enough for all attempts."""
        if not self.folder:
            await self.contract.prepare(self.cluster, self.facts, self.env, self.processes)
            self.folder = Path.cwd()

    def set_address(self, socket_address: str | None) -> None:
        """Take this end of the link as the node's address: it is the one that the others are known to reach."""
        address = network.as_others_see(socket_address) if socket_address else network.own_address()
        self.facts = replace(self.facts, address=address)


class Attempt:
    def __init__(self, node: Node, number: int) -> None:
        self.node, self.number = node, number
        self.absent: tuple[int, ...] = ()  # the platform's ranks that it goes without
        self.env: dict[str, str] = {}  # of every child. Each step adds what it has learned.
        self.began: float | None = None  # when its setup was done, in Unix seconds
        self.runtime = ""  # its name, once the job's command is known
        self.workers: tuple[Facts, ...] = ()  # known only to the head
        self.gathered = asyncio.Event()
        self.phases = Phases()
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self.suspect: Verdict | None = None  # the verdict if the job now fails, and does not itself say why
        self.folder = Path(tempfile.mkdtemp(prefix="rlboot-attempt-"))
        self.history = History(self.folder / "events.jsonl", node.saved)
        self.resources = ExitStack()  # closed when the attempt's processes have ended
        self._decided = time.monotonic()
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> "Attempt":
        self.background(self._obey_a_stop())
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self._cancel_tasks()
        await self.node.processes.end(None, signal.SIGTERM, _SECONDS_FOR_DAEMONS_TO_END)
        self.resources.close()
        self.node.saved = self.history.refresh().saved
        for path in (*self.history.scratch, self.folder):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    @property
    def rank(self) -> int:
        return (own := self.node.cluster.rank) - sum(rank < own for rank in self.absent)

    @property
    def nodes(self) -> int | None:
        return (nodes := self.node.cluster.nodes) and nodes - len(self.absent)

    @property
    def members(self) -> tuple[Facts, ...]:
        return (self.node.facts, *self.workers)

    @cached_property
    def job(self) -> list[str]:
        job = self.node.contract.job(self.node.arguments, self.env)
        remember({"variables": self.env, "command": shlex.join(job), "script": script_text(script_in(job) or "")})
        return job

    def grace(self, stop: Verdict) -> float:
        """The seconds that the job still has to save in. Ahead of a deadline, that is all the time left."""
        node = self.node
        if stop.cause != DEADLINE or not node.deadline:
            return max(0, node.settings.stop_timeout - int(time.monotonic() - self._decided))
        left = max(0, node.deadline - time.time())
        return round(max(left - SHUTDOWN_SECONDS, left / 2))

    def decide(self, verdict: Verdict) -> None:
        """The first cause wins."""
        if not self.verdict.done():
            self.verdict.set_result(verdict)
            self._decided = time.monotonic()

    @asynccontextmanager
    async def until_verdict(self) -> AsyncIterator[None]:
        """A block that ends when there is a verdict, and no sooner. An error in it is the verdict."""
        interruptible = [task for task in [asyncio.current_task()] if task]
        self.verdict.add_done_callback(lambda _verdict: [task.cancel() for task in interruptible])
        try:
            yield
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            if not self.verdict.done():
                raise
        except Exception as error:
            self.decide(verdict_of(error, self.node.facts.label))
        finally:
            interruptible.clear()
        await self._cancel_tasks()

    def background(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run `work` until it ends or there is a verdict. An error in it is the verdict."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._judge)
        self._tasks.append(task)
        return task

    @contextmanager
    def reminding(self, message: Callable[[], str]) -> Iterator[None]:
        """Say every so often what a long wait is for."""

        async def remind() -> None:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_REMINDERS)
                say(message())

        reminder = self.background(remind())
        try:
            yield
        finally:
            reminder.cancel()

    def report(self, verdict: Verdict) -> Report:
        node, history = self.node, self.history.refresh()
        about = (node.cluster.platform, self.nodes, node.settings.rehearse, self.members, self.phases.seconds)
        is_the_platforms = "job" in vars(self) and [*node.arguments[:1]] in ([], ["train"])
        command = redacted_data(self.job if is_the_platforms else node.arguments)
        return Report(
            verdict,
            *about,
            saved_step=history.saved.step if history.saved else None,
            command=tuple(word[:_LONGEST_TEXT] for word in command[:_MOST_TEXTS]),
            started=datetime.fromtimestamp(node.started, timezone.utc).isoformat(timespec="seconds"),
            settings=_shortened(redacted_data(history.checked.settings)) if history.checked else {},
            warnings=tuple(node.alarms.raised.values()),
        )

    async def _obey_a_stop(self) -> None:
        signals = self.node.signals
        await signals.stopped.wait()
        self.decide(Outcome.STOPPED.because(f"Stopped by {signals.stop_signal.name} to {self.node.facts.label}."))

    async def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _judge(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self.decide(verdict_of(error, self.node.facts.label))


def verdict_of(error: BaseException, node: str) -> Verdict:
    if os.environ.get("RLBOOT_TRACEBACK", "").strip().lower() in ON:
        say("".join(traceback.format_exception(error)))
    if isinstance(error, VerdictError):
        return error.verdict
    if isinstance(error, OSError):
        fix = "Check that node's disk, permissions and limits."
        return Outcome.LOST.because(f"rlboot failed on {node}: {error}.", fix)
    evidence = redacted("".join(traceback.format_exception(error)))[-4000:]
    fix = "This is a bug in rlboot. Report it with this log, and start the job again."
    return Outcome.LOST.because(f"rlboot failed on {node}.", fix, evidence=evidence)


def _shortened(settings: dict[str, str]) -> dict[str, str]:
    return {redacted(name)[:_LONGEST_TEXT]: text[:_LONGEST_TEXT] for name, text in [*settings.items()][:_MOST_TEXTS]}


def _deadline(settings: Settings, cluster: Cluster, now: float) -> float | None:
    platforms = cluster.deadline if (cluster.deadline or 0) > now else None  # a stale variable must not end the job
    given = platforms if settings.deadline is None else settings.deadline
    return min(filter(None, [given, settings.time_limit and now + settings.time_limit]), default=None)


def _default_output(cluster: Cluster) -> Path:
    if cluster.output and not write_error(cluster.output):  # it may be on a read-only root
        return cluster.output
    return Path(tempfile.gettempdir(), f"rlboot-{secrets.token_hex(4)}")

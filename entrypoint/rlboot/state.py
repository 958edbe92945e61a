"""The state that all steps of a node's life share, and the rule that the first cause wins."""

import asyncio
import os
import secrets
import socket
import tempfile
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rlboot import trainers
from rlboot.platforms import Cluster, contract_of
from rlboot.specs.facts import Facts
from rlboot.specs.image import Image
from rlboot.specs.report import Phases, Report
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.system import gpus, network, resources
from rlboot.system.processes import Processes


class Node:
    def __init__(self, cluster: Cluster, settings: Settings, image: Image, processes: Processes) -> None:
        self.cluster, self.settings, self.image = cluster, settings, image
        self.trainer, self.contract = trainers.of(image), contract_of(cluster.platform)
        self.processes = processes
        self.phases = Phases()
        # The environment of every child. Each step adds what it has learned.
        self.env = {name: value for name, value in os.environ.items() if name != "RLBOOT_TOKEN"}
        self.facts = Facts(
            rank=cluster.rank,
            name=cluster.host(cluster.rank) or socket.gethostname(),
            inputs=image.inputs,
            versions=image.versions(),
            rehearsing=settings.rehearse,
            gpus=gpus.Gpus(),
            shared_memory=resources.free_shared_memory(),
        )
        self.verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self.suspect: Verdict | None = None  # the verdict if the job now fails, and does not itself say why
        self.job_stopped_ray = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    @cached_property
    def output(self) -> Path:
        if self.settings.output:
            return self.settings.output
        with suppress(OSError):  # as on a read-only root
            if folder := self.cluster.output:
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
                return folder
        return Path(tempfile.gettempdir(), f"rlboot-{secrets.token_hex(4)}")

    async def find_gpus(self) -> None:
        if not self.settings.rehearse:
            vendor = self.image.gpu.vendor if self.image.gpu else None
            self.facts = replace(self.facts, gpus=await gpus.find(vendor, self.processes, self.env))

    async def prepare(self) -> None:
        await self.contract.prepare(self.cluster, self.facts, self.env, self.processes)

    def settle_on(self, socket_address: str | None) -> None:
        """Take this end of the link as the node's address: it is the one that the others are known to reach."""
        address = network.as_others_see(socket_address) if socket_address else network.own_address()
        self.facts = replace(self.facts, address=address)

    def decide(self, verdict: Verdict) -> None:
        if not self.verdict.done():
            self.verdict.set_result(verdict)

    def background(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run `work` until it ends or `cancel_work` is called. If it fails, that is the verdict."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._judge)
        self._tasks.append(task)
        return task

    async def cancel_work(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def report(self, verdict: Verdict) -> Report:
        cluster, rehearsal = self.cluster, self.settings.rehearse
        return Report(verdict, cluster.platform, cluster.nodes, rehearsal, (self.facts,), self.phases.seconds)

    def _judge(self, task: "asyncio.Task[None]") -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, VerdictError):
            self.decide(error.verdict)
        elif isinstance(error, OSError):
            fix = "Check that node's disk, permissions and limits."
            self.decide(Outcome.LOST.because(f"rlboot failed on {self.facts.label}: {error}.", fix))
        elif error:
            evidence = "".join(traceback.format_exception(error))[-4000:]
            fix = "It is a bug. Report it with this log, and start the job again."
            self.decide(Outcome.LOST.because(f"rlboot failed on {self.facts.label}.", fix, evidence=evidence))

"""The head gathers the cluster, sees the job run, and gives the verdict."""

import signal
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rlboot.agent import topics
from rlboot.agent.base import Role, announce, lost
from rlboot.link.hub import Hub, Peer
from rlboot.preflight import checks
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Node
from rlboot.supervisor import stacks
from rlboot.supervisor.supervisor import Supervisor
from rlboot.util.console import say
from rlboot.util.deadline import within
from rlboot.util.wording import count, listing, node_label

# A head that fails before its workers have come stays this long to tell them, so that they need not time out.
_SECONDS_FOR_LATECOMERS = 15
_SECONDS_FOR_FAREWELLS = 3
_STEPS_SENT_TO_WORKERS = 10_000


class Head(Role):
    def __init__(self, node: Node, arguments: Sequence[str]) -> None:
        super().__init__(node, arguments)
        self.hub = Hub(self.membership, node.settings, self._welcome, self._lose)
        self.supervisor = Supervisor(node, self._workers_stacks)

    @abstractmethod
    async def run(self, job: Sequence[str]) -> Verdict:
        """From a whole cluster to the job's end."""

    def while_gathering(self) -> None:
        """Start what need not wait for every worker."""

    def enforce_checks(self, job: Sequence[str]) -> None:
        node = self.node
        survey = checks.Survey(node.image, self.members, node.trainer.is_started_by(job), node.env)
        checks.enforce(survey, node.settings.skip)

    async def steps(self) -> None:
        node = self.node
        with node.phases.timing("gather"):
            await self._listen()
            await node.find_gpus()
            await node.prepare()
            job = node.contract.job(self.arguments, node.env)
            self.while_gathering()
            await self._gather()
        verdict = await self.run(job)
        if verdict.exit_code:
            # Losing a node makes the job fail too. If one is gone, the link says so first, and is the true cause.
            self.hub.announce(topics.ROLL_CALL, not verdict.cause)
            await self.hub.collect(topics.PRESENT)
            verdict = verdict if verdict.cause else node.suspect or verdict
        node.decide(verdict)

    async def conclude(self, cause: Verdict) -> Verdict:
        node, hub = self.node, self.hub
        hub.announce(topics.VERDICT, cause)
        report = replace(node.report(cause), members=self.members)
        report = await self.supervisor.wind_up(report, self.stop_signal)
        announce(cause, node.contract)
        # Every node gets the whole report, because a platform may keep any one node's copy.
        hub.announce(topics.REPORT, replace(report, metrics=report.metrics[-_STEPS_SENT_TO_WORKERS:]))
        if hub.missing() and cause.outcome == Outcome.BAD_USAGE.label:
            say(f"staying up to {_SECONDS_FOR_LATECOMERS} s to tell {self._missing()}")
            with suppress(TimeoutError):
                await within(min(_SECONDS_FOR_LATECOMERS, node.settings.join_timeout), hub.complete.wait())
        await hub.collect(topics.FAREWELL, _SECONDS_FOR_FAREWELLS)
        hub.close()
        if len(report.metrics) > _STEPS_SENT_TO_WORKERS:
            report.write(node.output)  # on a shared disk, a worker's shorter copy has replaced it
        return cause

    def pass_on(self, number: signal.Signals) -> None:
        self.supervisor.forward(number)

    @property
    def members(self) -> tuple[Facts, ...]:
        return (self.node.facts, *(peer.facts for _rank, peer in sorted(self.hub.peers.items())))

    def _missing(self) -> str:
        return listing([node_label(rank, self.node.cluster.host(rank)) for rank in self.hub.missing()])

    async def _listen(self) -> None:
        if self.membership.nodes == 1:
            return
        settings = self.node.settings
        try:
            await self.hub.listen()
        except OSError as error:
            message = f"The head, {self.node.facts.label}, cannot listen on port {settings.port}: {error.strerror}."
            fix = "Set RLBOOT_PORT to a free port, on every node."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="port-in-use")) from error
        if not settings.token:
            say("RLBOOT_TOKEN is not set, so the head trusts this job's network: the first node of each rank may join")

    async def _gather(self) -> None:
        node = self.node
        reminder = node.background(self.remind(lambda: f"still waiting for {self._missing()}"))
        try:
            await within(node.settings.join_timeout, self.hub.complete.wait())
        except TimeoutError:
            message = f"The head waited {node.settings.join_timeout:g} s for {self._missing()}, which never came."
            fix = f"Check that each started and can reach port {node.settings.port}, or raise RLBOOT_JOIN_TIMEOUT."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="node-missing")) from None
        reminder.cancel()

    async def _workers_stacks(self) -> list[tuple[Facts, str]]:
        self.hub.announce(topics.STALL, True)
        dumps = await self.hub.collect(topics.STACKS, stacks.SECONDS_ALLOWED + 1)
        return [(self.hub.peers[rank].facts, text) for rank, text in dumps.items()]

    def _welcome(self, peer: Peer) -> None:
        joined = count(len(self.hub.peers) + 1, "node")
        say(f"{peer.facts.label} joined from {peer.facts.address}: {joined} of {self.membership.nodes}")
        self.node.background(self._heed(peer))

    async def _heed(self, peer: Peer) -> None:
        self.node.decide(await peer.channel.hear(topics.ALARM))

    def _lose(self, worker: Facts, reason: str) -> None:
        self.node.decide(lost(worker.label, reason))

"""What the head and the workers do alike."""

import asyncio
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from rlboot.agent import environment
from rlboot.link.handshake import Membership, derive
from rlboot.platforms import Contract
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.state import Node
from rlboot.util.console import say

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)
_SECONDS_BETWEEN_REMINDERS = 30
_SECONDS_FOR_RAY_TO_END = 0.3


class Role(ABC):
    def __init__(self, node: Node, arguments: Sequence[str]) -> None:
        self.node, self.arguments, cluster = node, arguments, node.cluster
        hosts = derive(" ".join(cluster.hosts), "hosts") if cluster.hosts else ""
        self.membership = Membership(node.settings.job or cluster.job, cluster.nodes or 1, hosts)
        self.stop_signal = signal.SIGTERM

    @abstractmethod
    async def steps(self) -> None:
        """From discovery to the job's end. They are cancelled as soon as anything gives a verdict."""

    @abstractmethod
    async def conclude(self, cause: Verdict) -> Verdict:
        """Agree on the verdict with the other nodes, and write the report."""

    def pass_on(self, number: signal.Signals) -> None:  # noqa: B027
        """Hand a signal to the job, if it runs on this node."""

    async def live(self) -> Verdict:
        node = self.node
        self._handle_signals()
        environment.prepare(node)
        node.background(self.steps())
        cause = await node.verdict
        await node.cancel_work()
        try:
            return await self.conclude(cause)
        finally:
            await node.processes.end(None, signal.SIGTERM, _SECONDS_FOR_RAY_TO_END)

    def introduce(self) -> None:
        """Tell every child of the cluster, once this node knows its own address."""
        node = self.node
        node.env |= {
            "RLBOOT_NODES": str(self.membership.nodes),
            "RLBOOT_RANK": str(node.cluster.rank),
            "RLBOOT_HEAD": node.cluster.head or node.facts.address,
        }

    async def remind(self, message: Callable[[], str]) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_REMINDERS)
            say(message())

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in _PASSED_SIGNALS:
            loop.add_signal_handler(number, self.pass_on, number)
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                loop.add_signal_handler(number, self._stop, number)

    def _stop(self, number: signal.Signals) -> None:
        if number == self.stop_signal == signal.SIGINT:  # a second Ctrl-C
            self.pass_on(signal.SIGKILL)
        self.stop_signal = number
        self.node.decide(Outcome.STOPPED.because(f"Stopped by {number.name} to {self.node.facts.label}."))


def announce(verdict: Verdict, contract: Contract) -> None:
    contract.record(verdict)
    if verdict.evidence:
        say("\n".join(f"| {line}" for line in verdict.evidence.splitlines()))
    cause = f", {verdict.cause}" if verdict.cause else ""
    say(f"{verdict.outcome} (exit {verdict.exit_code}{cause}): {verdict.sentence}")  # `explain` reads this line


def lost(node: str, reason: str) -> Verdict:
    fix = "Its own log, or the platform's events, say why. Replace it and start again."
    return Outcome.LOST.because(f"Lost {node}: {reason}.", fix, cause="node-lost")

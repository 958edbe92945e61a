"""A worker lends its machine to the job, and ends as the head says."""

from abc import abstractmethod
from collections.abc import Sequence

from rlboot.agent import topics
from rlboot.agent.base import Role, announce, lost
from rlboot.link.channel import SECONDS_TO_REDIAL, Channel
from rlboot.link.dialer import Dialer
from rlboot.link.handshake import RefusedError
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Node
from rlboot.supervisor import stacks
from rlboot.system.network import endpoint
from rlboot.util.console import say
from rlboot.util.deadline import within
from rlboot.util.wording import node_label

# Long enough for the head to answer across one broken connection.
_SECONDS_FOR_THE_HEADS_WORD = SECONDS_TO_REDIAL + 2


class Worker(Role):
    def __init__(self, node: Node, arguments: Sequence[str]) -> None:
        super().__init__(node, arguments)
        self._head = f"the head, {node_label(0, node.cluster.head)}"
        self._channel: Channel | None = None

    @abstractmethod
    async def work(self, channel: Channel) -> None:
        """This node's part in the job."""

    async def wind_down(self, verdict: Verdict) -> None:
        """End the job, if it runs on this node."""

    async def steps(self) -> None:
        node = self.node
        with node.phases.timing("gather"):
            await node.find_gpus()
            channel = self._channel = await self._join()
            for duty in (self._obey, self._answer_roll_call, self._show_stacks):
                node.background(duty(channel))
            await node.prepare()
            channel.post(topics.PREPARED.message(True))
        await self.work(channel)

    async def conclude(self, cause: Verdict) -> Verdict:
        report, channel = self.node.report(cause), self._channel
        if channel:
            channel.post(topics.ALARM.message(cause))
            if ruling := await channel.hear_unless_lost(topics.VERDICT, _SECONDS_FOR_THE_HEADS_WORD):
                report = self.node.report(ruling)
                report.write(self.node.output)  # in case the platform kills this node while the job winds down
                await self.wind_down(ruling)
                report = await channel.hear_unless_lost(topics.REPORT) or report
        report.write(self.node.output)
        announce(report.verdict, self.node.contract)
        if channel:
            channel.post(topics.FAREWELL.message(True))
            channel.close()
        return report.verdict

    async def _join(self) -> Channel:
        node, host = self.node, self.node.cluster.head or ""
        dialer = Dialer(host, self.membership, node.settings, self._facts_at)
        say(f"looking for the head at {endpoint(host, node.settings.port)}")
        reminder = node.background(self.remind(lambda: f"still waiting for {self._head}: {dialer.obstacle}"))
        try:
            return await within(node.settings.join_timeout, dialer.join(self._lose_head))
        except TimeoutError:
            message = f"Port {node.settings.port} of {self._head}, stayed out of reach for"
            message += f" {node.settings.join_timeout:g} s: {dialer.obstacle}."
            fix = "Check that the head started and that the port is open, or raise RLBOOT_JOIN_TIMEOUT."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="head-unreachable")) from None
        except RefusedError as reason:
            message = f"The link from {node.facts.label} to {self._head}, was refused: {reason}."
            fix = "Give every node of a job the same settings, and a rank of its own."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix)) from None
        finally:
            reminder.cancel()

    def _facts_at(self, socket_address: str) -> Facts:
        self.node.settle_on(socket_address)
        return self.node.facts

    def _lose_head(self, reason: str) -> None:
        self.node.decide(lost(self._head, reason))

    async def _obey(self, channel: Channel) -> None:
        self.node.decide(await channel.hear(topics.VERDICT))

    async def _answer_roll_call(self, channel: Channel) -> None:
        if await channel.hear(topics.ROLL_CALL) and self.node.suspect:
            self.node.decide(self.node.suspect)
        else:
            channel.post(topics.PRESENT.message(True))

    async def _show_stacks(self, channel: Channel) -> None:
        await channel.hear(topics.STALL)
        channel.post(topics.STACKS.message(await stacks.dump(self.node)))

"""A worker lends its machine to the job, and ends as the head says."""

from contextlib import suppress
from dataclasses import replace

from rlboot.agent import mirror, role
from rlboot.link import topics
from rlboot.link.channel import SECONDS_TO_REDIAL, Channel
from rlboot.link.dialer import Dialer
from rlboot.link.handshake import RefusedError
from rlboot.link.topics import Decision, Summary
from rlboot.platforms.kubernetes import INDEXED_JOB
from rlboot.specs import report as reports
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor, stacks
from rlboot.system.network import endpoint
from rlboot.util.console import say
from rlboot.util.deadline import within
from rlboot.util.wording import node_label

# Long enough for the head to answer across one broken connection.
_SECONDS_FOR_THE_HEADS_ANSWER = SECONDS_TO_REDIAL + 2
# A JobSet restarts each of its Jobs separately, so a new worker can reach the old head while that is still saving.
_SECONDS_FOR_AN_OLD_HEAD = 60  # beyond the stop timeout


class Worker:
    def __init__(self, node: Node, nodes: int) -> None:
        host = node.cluster.head or ""
        self._node, self._address = node, endpoint(host, node.settings.port)
        self._dialer = Dialer(host, role.membership(node, nodes), node.settings, self._facts_at)
        self._channel: Channel | None = None
        self._has_the_heads_verdict = False

    async def connect(self, attempt: Attempt) -> None:
        await self._node.find_gpus()
        if not self._channel:
            say(f"looking for the head at {self._address}")
            with attempt.reminding(lambda: f"still waiting for the head at {self._address}: {self._dialer.obstacle}"):
                self._channel = self._node.link = await self._join(attempt, self._node.settings.join_timeout)
        self._channel.begin(attempt.number)
        for duty in (_await_the_verdict, _answer_the_roll_call, _send_stacks):
            attempt.background(duty(attempt, self._channel))

    async def await_everyone(self, attempt: Attempt) -> None:
        if self._channel:
            attempt.absent = (await self._channel.hear(topics.EVERYONE)).absent

    async def gather(self, attempt: Attempt) -> None:
        if self._channel:
            self._channel.post(topics.PREPARED, attempt.runtime)
        attempt.gathered.set()

    async def confirm(self, attempt: Attempt, ending: Verdict) -> Verdict:
        return ending

    async def agree(self, attempt: Attempt) -> Verdict:
        own, verdict = attempt.verdict.result(), None
        if not self._channel and own.outcome == Outcome.STOPPED.label:
            with suppress(VerdictError):
                self._channel = await self._join(attempt, role.SECONDS_TO_SPREAD_A_STOP)
        if self._channel:
            self._channel.post(topics.ALARM, own)
            verdict = await self._channel.hear_unless_lost(topics.VERDICT, _SECONDS_FOR_THE_HEADS_ANSWER)
        if verdict and verdict.exit_code:
            attempt.report(verdict).write(self._node.output)  # in case the platform kills this node before the end
        self._has_the_heads_verdict = bool(verdict)
        return verdict or own

    async def conclude(self, attempt: Attempt, verdict: Verdict, supervisor: Supervisor, own: Summary) -> Decision:
        node, channel, decision = self._node, self._channel, None
        if channel and self._has_the_heads_verdict:
            if mirror.patience(attempt, verdict):  # Ray's ranks save here although no process of the job's is here
                await channel.hear_unless_lost(topics.SAVED)
            upload_error = await mirror.flush(attempt, mirror.patience(attempt, verdict))
            channel.post(topics.STOPPED, replace(own, heartbeat_gap=channel.recent_gap, upload_error=upload_error))
            decision = await channel.hear_unless_lost(topics.DECISION)
        decision = decision or Decision(supervisor.report(verdict))
        if decision.tries_again:
            say(f"attempt {attempt.number} failed: {verdict.message} Trying again.")
            return decision
        # On a shared disk, the report that is there may be the job's own, in which this node had no part.
        is_an_outsider = not channel and (node.output / reports.FILE).exists()
        decision.report.write(node.output, f"report-node-{attempt.rank}.json" if is_an_outsider else reports.FILE)
        node.contract.record(decision.report.verdict)
        if channel:
            channel.post(topics.FAREWELL, True)
            channel.close()
        return decision

    async def _join(self, attempt: Attempt, timeout: float) -> Channel:
        """This node may replace a lost one, and so join a later attempt than its own first."""
        channel = await self._dial(timeout)
        attempt.number = await channel.catch_up()
        return channel

    async def _dial(self, timeout: float) -> Channel:
        node = self._node
        may_meet_an_old_head = node.cluster.platform == INDEXED_JOB.name
        patience = node.settings.stop_timeout + _SECONDS_FOR_AN_OLD_HEAD if may_meet_an_old_head else 0
        if node.settings.restarts:  # the head may not know yet that this rank was lost
            patience = timeout
        try:
            return await within(timeout, self._dialer.join(patience))
        except TimeoutError:
            message = f"Could not connect to the head, {node_label(0, node.cluster.head)}, at {self._address}"
            message += f" within {timeout:g} s: {self._dialer.obstacle}."
            fix = "Check that the head started and that the port is open, or raise RLBOOT_JOIN_TIMEOUT."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="head-unreachable")) from None
        except RefusedError as reason:
            message = f"The link from {node.facts.label} to the head at {self._address} was refused: {reason}."
            fix = "Start all nodes of a job together, with the same image and settings, and each with its own rank."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix)) from None

    def _facts_at(self, socket_address: str) -> Facts:
        self._node.set_address(socket_address)
        return self._node.facts


async def _await_the_verdict(attempt: Attempt, channel: Channel) -> None:
    attempt.decide(await channel.hear_unless_lost(topics.VERDICT) or role.lost(channel))


async def _answer_the_roll_call(attempt: Attempt, channel: Channel) -> None:
    if await channel.hear(topics.ROLL_CALL) and attempt.suspect:
        attempt.decide(attempt.suspect)
    else:
        channel.post(topics.PRESENT, True)


async def _send_stacks(attempt: Attempt, channel: Channel) -> None:
    await channel.hear(topics.STALL)
    channel.post(topics.STACKS, await stacks.dump(attempt))

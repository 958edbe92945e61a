"""The head gathers the cluster, and gives the verdict."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from rlboot.agent import mirror, role
from rlboot.agent.ledger import Ledger
from rlboot.link import topics
from rlboot.link.hub import Hub, Peer
from rlboot.link.topics import Decision, Roster, Summary
from rlboot.results import left_files
from rlboot.specs import report as reports
from rlboot.specs.report import Alarm, Report
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor
from rlboot.util.console import say
from rlboot.util.deadline import within
from rlboot.util.wording import count, listing, node_label

# A head that ends before its workers have come stays this long to tell them, so that they need not time out.
_SECONDS_FOR_LATECOMERS = {Outcome.BAD_USAGE.label: 15, Outcome.STOPPED.label: role.SECONDS_TO_SPREAD_A_STOP}
# Slurm signals every process, so a script can lose its trainer and exit 0 just before rlboot gets the signal.
_SECONDS_FOR_A_LATE_STOP = 0.1
_SECONDS_FOR_A_ROLL_CALL = 15
_SECONDS_FOR_AN_ANSWER = 3
_SECONDS_TO_KILL_A_JOB = 10
_STEPS_SENT_TO_WORKERS = 10_000
_MOST_NODES_NAMED = 3


class Head:
    def __init__(self, node: Node, nodes: int) -> None:
        self._node, self._nodes = node, nodes
        self._hub = node.link = Hub(role.membership(node, nodes), node.settings)
        self._ledger = Ledger()
        self._has_waited_in_vain = False

    async def connect(self, attempt: Attempt) -> None:
        hub = self._hub
        hub.begin(attempt.number)
        hub.on_join = lambda peer: self._welcome(attempt, peer)
        hub.on_version_mismatch = lambda reason: attempt.decide(
            Outcome.REFUSED.because(reason, "Run one image on every node.")
        )
        for peer in hub.peers.values():
            attempt.background(_watch(attempt, peer))
        attempt.background(self._announce_everyone())
        await self._listen()
        await self._node.find_gpus()

    async def await_everyone(self, attempt: Attempt) -> None:
        settings = self._node.settings
        try:
            with attempt.reminding(lambda: f"still waiting for {self._missing()}"):
                await within(settings.join_timeout, self._hub.complete.wait())
        except TimeoutError:
            if attempt.number == 1 or len(self._hub.peers) + 1 < (settings.min_nodes or self._nodes):
                self._has_waited_in_vain = True
                raise VerdictError(self._never_came(attempt)) from None
            say(f"warning: going on with {count(len(self._hub.peers) + 1, 'node')}, without {self._missing()}")
            self._hub.give_up_the_missing()
        attempt.absent = tuple(self._hub.given_up)

    async def gather(self, attempt: Attempt) -> None:
        _ = attempt.job  # a command that cannot start is refused now, and not when every node has come
        await self.await_everyone(attempt)
        for peer in self._hub.peers.values():
            await _await_prepared(attempt, peer)
        attempt.workers = self._hub.members
        attempt.gathered.set()

    async def confirm(self, attempt: Attempt, ending: Verdict) -> Verdict:
        """Losing a node makes the job fail too, and is then the true cause."""
        if not ending.exit_code:
            await asyncio.sleep(_SECONDS_FOR_A_LATE_STOP)
            return ending
        self._hub.announce(topics.ROLL_CALL, not ending.cause)
        present = await self._hub.collect(topics.PRESENT, _SECONDS_FOR_A_ROLL_CALL)
        if absent := [peer for rank, peer in self._hub.peers.items() if rank not in present]:
            return role.lost(absent[0].channel)
        return ending if ending.cause else attempt.suspect or ending

    async def agree(self, attempt: Attempt) -> Verdict:
        verdict, attempt.workers = attempt.verdict.result(), self._hub.members
        if attempt.number == 1 and "job" not in attempt.phases.seconds:
            reports.set_aside(self._node.output)
        if verdict.exit_code:
            attempt.report(verdict).write(self._node.output)  # in case the platform kills this node before the end
        self._hub.announce(topics.VERDICT, verdict)
        return verdict

    async def conclude(self, attempt: Attempt, verdict: Verdict, supervisor: Supervisor, own: Summary) -> Decision:
        node, hub = self._node, self._hub
        await self._wait_for_latecomers(verdict)
        hub.announce(topics.SAVED, True)
        uploading = mirror.patience(attempt, verdict)
        patience = _patience(attempt, verdict) + left_files.SECONDS_ALLOWED + uploading
        if uploading and verdict.exit_code:
            supervisor.report(verdict).write(node.output)  # in case the platform does not wait for the uploads
        summaries, upload_error = await asyncio.gather(
            hub.collect(topics.STOPPED, patience), mirror.flush(attempt, uploading)
        )
        attempt.workers = hub.members
        report = self._with_warnings(supervisor.report(self._with_gaps(verdict, summaries)), {0: own, **summaries})
        errors = [upload_error, *(each.upload_error for each in summaries.values())]
        report = replace(report, verdict=await mirror.send_the_model(attempt, report, errors))
        decision = self._decide(attempt, self._ledger.add(report, supervisor.logbook.step_seconds, attempt.history))
        is_written = await self._store(attempt, report := decision.report, is_final=not decision.tries_again)
        # Every node gets the whole report, because a platform may keep any one node's copy.
        theirs = replace(report, metrics=report.metrics[-_STEPS_SENT_TO_WORKERS:])
        hub.announce(topics.DECISION, replace(decision, report=theirs))
        if decision.tries_again:
            say(f"attempt {attempt.number} of {node.settings.restarts + 1} failed: {verdict.message} Trying again.")
            self._release_the_lost(summaries)
            return decision
        await hub.collect(topics.FAREWELL, _SECONDS_FOR_AN_ANSWER)
        hub.close()
        if is_written and theirs != report:
            report.write(node.output)  # on a shared disk, a worker's shorter copy has replaced it
        return decision

    def _decide(self, attempt: Attempt, report: Report) -> Decision:
        node, verdict = self._node, report.verdict
        is_stopping = node.signals.stopped.is_set() or verdict.outcome == Outcome.STOPPED.label
        if not verdict.exit_code or is_stopping or attempt.number > node.settings.restarts or self._has_waited_in_vain:
            return Decision(report)
        if objection := self._ledger.objection_to_a_restart(verdict):
            return Decision(replace(report, verdict=verdict.plus(objection)))
        return Decision(report, tries_again=True)

    async def _store(self, attempt: Attempt, report: Report, *, is_final: bool) -> bool:
        is_written = report.write(self._node.output)
        if is_final:
            self._node.contract.record(report.verdict)
        if is_final and is_written:
            say(f"the report is {self._node.output / reports.FILE}")
            await mirror.send_the_report(attempt)
        return is_written

    def _release_the_lost(self, summaries: dict[int, Summary]) -> None:
        for rank, peer in list(self._hub.peers.items()):
            if rank not in summaries or peer.channel.loss.done():
                self._hub.release(rank)
        if self._hub.missing():
            say(f"waiting up to {self._node.settings.join_timeout:g} s for a replacement of {self._missing()}")

    def _never_came(self, attempt: Attempt) -> Verdict:
        settings = self._node.settings
        if attempt.number > 1:
            message = f"Lost {self._missing()}, and no replacement came within {settings.join_timeout:g} s."
            fix = "Raise RLBOOT_JOIN_TIMEOUT, or set RLBOOT_MIN_NODES to go on with fewer nodes."
            return Outcome.LOST.because(message, fix, cause="node-lost")
        message = f"The head waited {settings.join_timeout:g} s for {self._missing()}, which never joined."
        fix = f"Check that each started and can reach port {settings.port}, or raise RLBOOT_JOIN_TIMEOUT."
        return Outcome.NOT_FORMED.because(message, fix, cause="node-missing")

    def _with_warnings(self, report: Report, summaries: dict[int, Summary]) -> Report:
        """A success repeats them, since nobody reads the log of one."""
        warnings, peers, verdict = [*report.warnings], self._hub.peers, report.verdict
        if idle := [peers[rank].facts.label for rank in sorted(peers.keys() & summaries) if summaries[rank].was_idle]:
            remark = f"{count(len(idle), 'node')} of {self._nodes} did nothing: {listing(idle)}."
            fix = "Use fewer nodes, or see that the job spreads its work, and leaves starting Ray to rlboot."
            warnings += [] if verdict.exit_code else [Alarm("idle-nodes", f"{remark} {fix}")]
        warnings += [each.files_lost for each in summaries.values() if each.files_lost][:_MOST_NODES_NAMED]
        if warnings and not verdict.exit_code:
            verdict = verdict.plus(" ".join(f"Warning: {each}" for each in warnings))
        return replace(report, verdict=verdict, warnings=tuple(warnings))

    def _with_gaps(self, verdict: Verdict, summaries: dict[int, Summary]) -> Verdict:
        peers = self._hub.peers
        gaps = {rank: max(peers[rank].channel.recent_gap, each.heartbeat_gap) for rank, each in summaries.items()}
        if verdict.outcome in ("failed", Outcome.STALLED.label, Outcome.LOST.label) and any(gaps.values()):
            rank = max(gaps, key=gaps.__getitem__)
            remark = f"Shortly before, the link to {peers[rank].facts.label} had been silent for {gaps[rank]:.0f} s."
            verdict = verdict.plus(remark, "Check that node and the network.")
        return verdict

    async def _announce_everyone(self) -> None:
        await self._hub.complete.wait()
        self._hub.announce(topics.EVERYONE, Roster(tuple(self._hub.given_up)))

    async def _listen(self) -> None:
        if self._nodes == 1:
            return
        settings = self._node.settings
        try:
            await self._hub.listen()
        except OSError as error:
            message = f"The head, {self._node.facts.label}, cannot listen on port {settings.port}: {error.strerror}."
            fix = "Set RLBOOT_PORT to a free port, on every node."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="port-in-use")) from error
        if not settings.token:
            say("RLBOOT_TOKEN is not set, so the head trusts this job's network: the first node of each rank may join")

    async def _wait_for_latecomers(self, verdict: Verdict) -> None:
        if self._hub.missing() and (seconds := _SECONDS_FOR_LATECOMERS.get(verdict.outcome)):
            say(f"waiting up to {seconds} s to give the verdict to {self._missing()}")
            with suppress(OSError):  # a TimeoutError is one too
                await self._hub.listen()
                await within(min(seconds, self._node.settings.join_timeout), self._hub.complete.wait())

    def _welcome(self, attempt: Attempt, peer: Peer) -> None:
        joined = count(len(self._hub.peers) + 1, "node")
        say(f"{peer.facts.label} joined from {peer.facts.address}: {joined} of {self._nodes}")
        attempt.background(_watch(attempt, peer))

    def _missing(self) -> str:
        return listing([node_label(rank, self._node.cluster.host(rank)) for rank in self._hub.missing()])


def _patience(attempt: Attempt, verdict: Verdict) -> float:
    """How long a worker may take to stop its part of the job. One that takes longer has no part in a next attempt."""
    if verdict.outcome == Outcome.STOPPED.label:
        return attempt.grace(verdict) + _SECONDS_TO_KILL_A_JOB
    return _SECONDS_FOR_A_ROLL_CALL if attempt.node.settings.restarts else _SECONDS_FOR_AN_ANSWER


async def _await_prepared(attempt: Attempt, peer: Peer) -> None:
    with attempt.reminding(lambda: f"still waiting for {peer.facts.label} to get its code, setup and sidecar ready"):
        theirs = await peer.channel.hear(topics.PREPARED)
    if theirs != attempt.runtime:
        message = f"The runtime is {attempt.runtime} on the head, but {theirs} on {peer.facts.label}."
        fix = "Give every node the same RLBOOT_RUNTIME, the same command and the same code."
        raise VerdictError(Outcome.REFUSED.because(message, fix))


async def _watch(attempt: Attempt, peer: Peer) -> None:
    attempt.decide(await peer.channel.hear_unless_lost(topics.ALARM) or role.lost(peer.channel))

"""The job on this node, for one attempt."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rlboot.explain.explainer import Explanation
from rlboot.specs.report import Report
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.state import Attempt
from rlboot.supervisor import ending, notice, stall, stopping
from rlboot.supervisor.background import Background
from rlboot.supervisor.ending import Failure
from rlboot.supervisor.logbook import Logbook
from rlboot.supervisor.observer import Observer
from rlboot.system import procfs, ray_traces
from rlboot.system.job import JobProcess
from rlboot.system.processes import describe_exit
from rlboot.util.console import say
from rlboot.util.wording import count, listing

# After any ending but a stop, there is nothing left for the job to save.
_SECONDS_TO_END_WHAT_IS_LEFT = 0.5


class Supervisor:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._node = attempt, attempt.node
        self.logbook = Logbook(attempt)
        self._observer = Observer(
            self._node.trainer, self._node.settings.stall_timeout, self.logbook.read_from_the_console
        )
        self._job: JobProcess | None = None
        self._background: Background | None = None
        self._saved_in_time = True
        attempt.node.signals.pass_on = self._pass_on

    async def run(self, command: Sequence[str], env: Mapping[str, str]) -> Verdict:
        """Returns when the command has ended, and so has any work that it left running."""
        attempt, observer = self._attempt, self._observer
        env = {**env, "RLBOOT_OUTPUT": str(self._node.output)}
        observer.silence.begin()
        attempt.background(self.logbook.follow())
        job = self._job = attempt.resources.enter_context(JobProcess(self._node.processes, command, env, observer.read))
        background = self._background = Background(attempt, job, env, observer.read)
        attempt.background(observer.backlog.work_off())
        watching = attempt.background(stall.watch(attempt, job, observer))
        exit_code = await job.exit_code()
        failure = Failure("The job", exit_code) if exit_code else await background.wait()
        if failure:
            watching.cancel()  # after a success, other nodes' ranks may yet hang
        observer.silence.end()
        await job.last_output()
        match ending.of(attempt.history.refresh(), failure):
            case Failure() as failure:
                return await self._explain(failure)
            case Verdict() as verdict:
                return verdict
        return self._success(background.strays)

    async def stop(self, verdict: Verdict) -> None:
        """Also on a node that started no job: Ray may have put a submitted one there."""
        attempt, number, grace = self._attempt, self._node.signals.stop_signal, _SECONDS_TO_END_WHAT_IS_LEFT
        if is_a_stop := verdict.outcome == Outcome.STOPPED.label:
            notice.give(attempt)
        if not (self._job or self._work().processes):
            return
        with attempt.phases.timing("shutdown"):
            if is_a_stop:
                self._saved_in_time = await notice.await_answer(attempt, self._work, attempt.grace(verdict))
                grace = max(attempt.grace(verdict), _SECONDS_TO_END_WHAT_IS_LEFT)
                say(f"passing {number.name} to the job, which has {grace:g} s to end")
            await stopping.stop(self._work, number, grace)
            if self._background:
                await self._background.last_output()
            if self._job:
                await self._job.last_output()
            await self._observer.finish()

    def report(self, verdict: Verdict) -> Report:
        """With all that is known once the job has stopped: its steps, its model, and what survives of it."""
        observer, history = self._observer, self._attempt.history.refresh()
        self.logbook.close()
        if not self._saved_in_time:
            fix = "Raise RLBOOT_STOP_TIMEOUT, and the platform's grace period with it."
            verdict = verdict.plus("The trainer ran out of time to save.", fix)
        if verdict.exit_code:
            verdict = ending.with_what_survives(verdict, history)
        elif not self._attempt.rank and (history.checked or observer.has_heard_the_trainer):
            verdict = ending.with_the_model(verdict, history, self.logbook.last_step, self._node.settings)
            verdict = ending.with_what_is_unproven(verdict, history) if self._node.settings.rehearse else verdict
        return replace(
            self._attempt.report(verdict),
            metrics=tuple(step for _number, step in sorted(self.logbook.steps.items())),
            swallowed_errors=observer.swallowed_errors,
            model=history.model.folder if history.model else None,
        )

    def _work(self) -> stopping.Work:
        everything, running = self._node.processes.descendants(), self._attempt.history.refresh().running
        launchers = [each for each in everything if each.pid in running]
        submitted = ray_traces.submitted_commands(everything)
        own = [each for each in self._job.roots() if not ray_traces.is_rays_own(each)] if self._job else []
        return stopping.Work(
            processes=procfs.trees([*own, *submitted, *launchers], everything),
            trainers=procfs.trees(launchers or submitted, everything),
            launchers=launchers,
        )

    def _pass_on(self, number: signal.Signals) -> None:
        if not stopping.pass_on(self._work(), number) and number != signal.SIGKILL:
            say(f"warning: no process of the job on this node handles {number.name}, so it was not passed on")

    def _success(self, strays: Sequence[str]) -> Verdict:
        verdict = Verdict("succeeded", 0, "The job finished.")
        if self._observer.swallowed_errors:
            verdict = verdict.plus(fix=self._observer.swallowed_warning())
        if strays:
            left = f"It left {count(len(strays), 'program')} running, which rlboot ended: {listing(strays, 4)}."
            verdict = verdict.plus(left, "If any had work to finish, end the script with `wait`.")
        return verdict

    async def _explain(self, failure: Failure) -> Verdict:
        what = f"{failure.subject} {describe_exit(failure.exit_code)} on {self._node.facts.label}."
        explainer = await self._observer.explainer()
        found = explainer.diagnosis()
        evidence = (found and found.evidence) or ""
        if not found and failure.exit_code < 128:  # a script that gives up says why, in words of its own
            evidence = explainer.last_line()
        # Ray marks a line from another node with that node's address.
        members = self._attempt.members
        origins = [each.label for each in members if re.search(rf"ip={re.escape(each.address)}[,)]", evidence)]
        if not isinstance(found, Explanation):
            is_kill = failure.exit_code == 128 + signal.SIGKILL
            hint = "That is often the kernel's out-of-memory killer." if is_kill else "See its output on that node."
            where = f" The first error came from {origins[0]}." if origins else ""
            return Verdict("failed", failure.exit_code, f"{what} The cause is unknown.{where}", hint, None, evidence)
        summary = f"{found.summary.rstrip('.')}, on {origins[0]}." if origins else found.summary
        return Verdict("failed", failure.exit_code, f"{what} {summary}", found.fix, found.cause, found.evidence)

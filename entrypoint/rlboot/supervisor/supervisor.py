"""Launch the job, watch it, and end it."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rlboot.specs import launch
from rlboot.specs.facts import Facts
from rlboot.specs.report import Report
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.state import Node
from rlboot.supervisor import stall
from rlboot.supervisor.observer import Observer
from rlboot.system.job import Job
from rlboot.system.processes import describe_exit
from rlboot.util.console import say
from rlboot.util.wording import count

# When the cluster is broken there is nothing left for the job to save.
_SECONDS_TO_END_A_DOOMED_JOB = 0.5
_NOT_FOLLOWED = (
    "the trainer was started in a way that rlboot cannot follow, so no model was exported."
    " Start it with a recipe, `python -m verl.trainer.main_ppo` or `torchrun -m trl.scripts.grpo`."
)


def cluster_variables(gpus_by_node: Sequence[int]) -> dict[str, str]:
    gpus = [number for number in gpus_by_node if number]
    return {"RLBOOT_GPU_NODES": str(len(gpus)), "RLBOOT_GPUS_PER_NODE": str(min(gpus, default=0))}


class Supervisor:
    def __init__(self, node: Node, workers_stacks: stall.WorkersStacks | None) -> None:
        """Only the head, which can ask for the workers' stacks, looks out for a stall."""
        self._node, self._workers_stacks = node, workers_stacks
        self._job: Job | None = None
        self._launch: launch.Launch | None = None
        self._observer = Observer(node.trainer, node.settings.stall_timeout)

    async def run_on_ray(
        self, command: Sequence[str], gpus_by_node: Sequence[int], members: Sequence[Facts]
    ) -> Verdict:
        size = count(sum(gpus_by_node), "stand-in GPU" if self._node.settings.rehearse else "GPU")
        say(f"Ray has {count(len(gpus_by_node), 'node')} and {size}. Starting the job.")
        return await self.run(command, self._node.env | cluster_variables(gpus_by_node), members)

    async def run(self, command: Sequence[str], env: Mapping[str, str], members: Sequence[Facts]) -> Verdict:
        node = self._node
        self._observer.silence.begin()
        job = self._job = Job(node.processes, command, {**env, "RLBOOT_OUTPUT": str(node.output)}, self._observer.read)
        node.background(self._observer.backlog.work_off())
        watching = node.background(self._watch_for_a_stall(job))
        exit_code = await job.wait()
        watching.cancel()
        verdict = await self._judge(exit_code, members)
        if record := node.env.get(launch.VARIABLE):
            self._launch = launch.Launch.read(Path(record))
            if not self._launch and self._observer.metrics:
                say(f"warning: {_NOT_FOLLOWED}")
        last_step = self._observer.last_step
        return self._launch.amend(verdict, last_step) if self._launch else verdict

    def forward(self, number: signal.Signals) -> None:
        if self._job:
            self._job.forward(number)

    async def wind_up(self, report: Report, stop_signal: signal.Signals) -> Report:
        """End what is left of the job, and write the report with the steps that it took."""
        if self._job and report.verdict.outcome == Outcome.STOPPED.label:
            self._write(report)  # in case the platform's patience is shorter than the job's
        await self.end(report.verdict, stop_signal)
        say(f"the report is {self._node.output / 'report.json'}")
        return self._write(report)

    async def end(self, verdict: Verdict, stop_signal: signal.Signals) -> None:
        node, grace = self._node, _SECONDS_TO_END_A_DOOMED_JOB
        if self._job:
            if verdict.outcome == Outcome.STOPPED.label:
                grace = node.settings.stop_timeout
                say(f"passing {stop_signal.name} to the job, which has {grace:g} s to end")
            with node.phases.timing("shutdown"):
                await self._job.end(stop_signal, grace)

    async def _watch_for_a_stall(self, job: Job) -> None:
        if self._workers_stacks:
            await stall.until_stalled(self._node, job, self._observer)
            self._node.decide(await stall.post_mortem(self._node, self._observer, self._workers_stacks))

    async def _judge(self, exit_code: int, members: Sequence[Facts]) -> Verdict:
        observer = self._observer
        if exit_code == 0:
            return Verdict(
                "succeeded", 0, "The job finished.", observer.swallowed_warning() if observer.swallowed_errors else ""
            )
        ending = f"The job {describe_exit(exit_code)} on {self._node.facts.label}."
        if not (found := await observer.backlog.explanation()):
            is_kill = exit_code == 128 + signal.SIGKILL
            hint = "That is often the kernel, short of memory." if is_kill else "See its output on that node."
            return Verdict("failed", exit_code, f"{ending} The cause is unknown.", hint)
        # Ray marks a line from another node with that node's address.
        origins = [
            member.label for member in members if re.search(rf"ip={re.escape(member.address)}[,)]", found.evidence)
        ]
        summary = f"{found.summary.rstrip('.')}, on {origins[0]}." if origins else found.summary
        return Verdict("failed", exit_code, f"{ending} {summary}", found.fix, found.cause, found.evidence)

    def _write(self, report: Report) -> Report:
        report = replace(report, metrics=self._observer.metrics, swallowed_errors=self._observer.swallowed_errors)
        report = replace(report, model=self._launch.model if self._launch else None)
        report.write(self._node.output)
        return report

"""Launch the job, watch it, and end it."""

import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlboot.console import count, say
from rlboot.job import Job
from rlboot.node import Node
from rlboot.processes import describe_exit
from rlboot.report import Report, Step
from rlboot.verdict import Outcome, Verdict

_MOST_STEPS = 100_000
# When the cluster is broken there is nothing left for the job to save.
_SECONDS_TO_END_A_DOOMED_JOB = 0.5


class Supervisor:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._job: Job | None = None
        self._steps: dict[int, Step] = {}

    async def run(self, command: Sequence[str], gpus_by_node: Sequence[int]) -> Verdict:
        node = self._node
        gpus = [number for number in gpus_by_node if number]
        shape = {"RLBOOT_GPU_NODES": str(len(gpus)), "RLBOOT_GPUS_PER_NODE": str(min(gpus, default=0))}
        size = count(sum(gpus), "stand-in GPU" if node.settings.rehearse else "GPU")
        # The arguments are not printed, since they may hold a secret.
        say(f"Ray has {count(len(gpus_by_node), 'node')} and {size}. Starting {Path(command[0]).name}.")
        self._job = Job(node.processes, command, node.env | shape, [self._note_steps])
        exit_code = await self._job.wait()
        if exit_code == 0:
            return Verdict("succeeded", 0, "The job finished.")
        return Verdict("failed", exit_code, f"The job {describe_exit(exit_code)} on {node.facts.label}.")

    def forward(self, number: signal.Signals) -> None:
        if self._job:
            self._job.forward(number)

    async def wind_up(self, report: Report, stop_signal: signal.Signals) -> Report:
        """End what is left of the job, and write the report with the steps that it took."""
        node = self._node
        if self._job:
            is_stop = report.verdict.outcome == Outcome.STOPPED.label
            if is_stop:
                say(f"passing {stop_signal.name} to the job, which has {node.settings.stop_timeout:g} s to end")
                self._write(report)  # in case the platform's patience is shorter
            with node.phases.timing("shutdown"):
                await self._job.end(
                    stop_signal, node.settings.stop_timeout if is_stop else _SECONDS_TO_END_A_DOOMED_JOB
                )
        say(f"the report is {node.output / 'report.json'}")
        return self._write(report)

    def _write(self, report: Report) -> Report:
        report = replace(report, metrics=tuple(step for _number, step in sorted(self._steps.items())))
        report.write(self._node.output)
        return report

    def _note_steps(self, output: bytes) -> None:
        for step in self._node.trainer.steps_in(output):
            self._steps[step.step] = step
            if len(self._steps) > _MOST_STEPS:
                del self._steps[next(iter(self._steps))]

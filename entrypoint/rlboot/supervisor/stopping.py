"""Signal a job so that its trainer can save.

A signal to the whole process group would kill the `tee` that the trainer prints to, the reward server that it calls and
the shell whose exit makes Ray kill a submitted job. So the trainer gets it first, and once, and the rest after it.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlboot.system import procfs, ray_traces
from rlboot.system.procfs import Process

_POLL_SECONDS = 0.05
_SECONDS_TO_DRAIN_A_PIPE, _SECONDS_TO_DRAIN_A_RAY_JOB = 1, 10
_SECONDS_AFTER_KILL = 5
# It would pass a signal on, but kill its ranks 30 s later.
_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate")


@dataclass(frozen=True)
class Work:
    """A job's living processes on this node, each parent before its children."""

    processes: Sequence[Process]
    trainers: Collection[Process] = ()  # those known to belong to a trainer or a submitted Ray job
    launchers: Collection[Process] = ()

    def only_starts_others(self, process: Process) -> bool:
        is_torchrun = any(Path(word).name in _TORCHRUN for word in process.words[:3])
        return is_torchrun or process.is_a_stub or process in self.launchers

    def children_of(self, process: Process) -> list[Process]:
        return [each for each in self.processes if each.parent == process.pid]


async def stop(look: Callable[[], Work], number: signal.Signals, grace: float) -> None:
    """Wait up to `grace` seconds in all, then kill what is left."""
    deadline, order = time.monotonic() + grace, _Order(look().processes, number)
    while (work := look()).processes and time.monotonic() < deadline + _SECONDS_AFTER_KILL:
        if not order.has_begun or time.monotonic() < deadline:
            order.signal_those_due(work)
        else:
            pass_on(work, signal.SIGKILL)
        await asyncio.sleep(_POLL_SECONDS)


def pass_on(work: Work, number: signal.Signals) -> bool:
    """Only to processes that handle it, since it would kill the others. Returns whether there were any."""
    if number == signal.SIGKILL:
        chosen = list(work.processes)
    else:
        able = [each for each in work.processes if each.catches(number) and not work.only_starts_others(each)]
        chosen = [each for each in able if not each.is_shell] or able  # a shell with an EXIT trap catches every signal
    for process in chosen:
        process.send(number)
    return bool(chosen)


class _Order:
    def __init__(self, at_the_start: Collection[Process], number: signal.Signals) -> None:
        self._at_the_start, self._number = set(at_the_start), number
        self._signalled: set[Process] = set()
        self._paused: set[Process] = set()
        self._spared_until: dict[Process, float] = {}
        self.has_begun = False

    def signal_those_due(self, work: Work) -> None:
        self.has_begun = True
        trainers = self._at_the_start.intersection(work.trainers)
        waiting = self._readers(work, trainers)
        for process in work.processes:
            if process not in waiting and process not in self._signalled:
                if process.is_shell:
                    self._signal_shell(process, work)
                elif (process in trainers or not trainers) and not self._awaits_its_children(process, work):
                    self._signal(process)
            if process in self._signalled:
                # A program stops its own children. A shell's are signalled, except those that its trap has started.
                below = procfs.trees(work.children_of(process), work.processes)
                waiting.update(each for each in below if not (process.is_shell and each in self._at_the_start))

    def _signal_shell(self, shell: Process, work: Work) -> None:
        """Unless it traps the signal, it is paused until its children end, since its exit could end them."""
        has_an_exit_trap = shell.catches(signal.SIGVTALRM)  # bash then catches every fatal signal
        output = shell.descriptor_target("fd/1")
        children = [each for each in work.children_of(shell) if not _reads(each, {output})]
        if (shell.catches(self._number) and not has_an_exit_trap) or (shell in self._paused and not children):
            self._signal(shell)
            shell.send(signal.SIGCONT)
            self._paused.discard(shell)
        else:
            shell.send(signal.SIGSTOP)
            self._paused.add(shell)

    def _signal(self, process: Process) -> None:
        # `&` makes a process ignore SIGINT, and nohup SIGHUP.
        process.send(signal.SIGTERM if process.ignores(self._number) else self._number)
        self._signalled.add(process)

    def _awaits_its_children(self, process: Process, work: Work) -> bool:
        return work.only_starts_others(process) and bool(work.children_of(process))

    def _readers(self, work: Work, trainers: Collection[Process]) -> set[Process]:
        """Those that pass on another's output, as `tee` and `ray job submit` do. They end by themselves after it."""
        running, now = [each for each in work.processes if each not in self._paused], time.monotonic()
        all_outputs, trainers_outputs = _outputs(running), _outputs([each for each in running if each in trainers])
        for process in running:
            if _reads(process, trainers_outputs if process in trainers else all_outputs):
                self._spared_until[process] = now + _SECONDS_TO_DRAIN_A_PIPE
            elif trainers and ray_traces.relays_a_jobs_output(process):
                self._spared_until[process] = now + _SECONDS_TO_DRAIN_A_RAY_JOB
        return {process for process, until in self._spared_until.items() if now < until}


def _outputs(processes: Collection[Process]) -> set[str]:
    return {each.descriptor_target(f"fd/{number}") for each in processes for number in (1, 2)}


def _reads(process: Process, outputs: Collection[str]) -> bool:
    return (source := process.descriptor_target("fd/0")).startswith("pipe:") and source in outputs

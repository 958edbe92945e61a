"""A process that a script has left running, and what it has shown of being the job's work."""

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from rlboot.system import ray_traces
from rlboot.system.procfs import Process
from rlboot.system.scripts import calls_in

# How long one may be idle with no trainer in it, by what it is.
_SECONDS_FOR_A_PROGRAM = 0.5  # for `nohup` and its kin to become the program that they start
SECONDS_FOR_A_SCRIPT = 15
SECONDS_FOR_A_LIKELY_TRAINER = 120  # it has imported Ray, its script goes on to run Python, or it has trained already
_BUSY_CPU_SECONDS = 0.5
_TRAINERS_NAME = re.compile(r"(^|[ /.])(train(er|ing)?(_(?!\w*(serv|monitor|reward|judge))\w+)?(\.py|$)|torchrun)")
_RUNS_PYTHON = re.compile(r"python[\d.]*|torchrun|ray|.*\.(py|sh)")


class Leftover:
    """An orphan of the script, with all below it. What it has shown is remembered after its end."""

    def __init__(self, root: Process) -> None:
        self.root, self.title = root, root.title
        self.exit_code: int | None = None
        self.has_a_launcher = False  # now. The rest: at any time.
        self.has_trained = self.has_a_trainers_name = self.has_a_driver = self.is_a_relay = False
        self.logs: dict[str, int] = {}  # the files that its output goes to, and where its own part of each begins
        self._patience = _SECONDS_FOR_A_PROGRAM
        self._active_at = time.monotonic()
        self._cpu_seconds: dict[Process, float] = {}

    @property
    def is_alive(self) -> bool:
        return self.exit_code is None

    @property
    def is_active(self) -> bool:
        """It is training, or may be about to: importing, downloading or uploading all use the CPU."""
        return self.is_alive and time.monotonic() - self._active_at < self._patience

    def observe(self, tree: Sequence[Process], launchers: Collection[int], drivers: Collection[int]) -> None:
        self.has_a_launcher = any(each.pid in launchers for each in tree)
        self.is_a_relay |= ray_traces.relays_a_jobs_output(self.root)
        if not (tree := [each for each in tree if not ray_traces.is_rays_own(each)]):
            return
        pythons = [each for each in tree if each.is_python]
        named = [each for each in pythons if _has_a_trainers_name(each)]
        trainers = [each for each in tree if each in named or each.pid in launchers or each.pid in drivers]
        if not self.has_trained:
            title = " ".join(Path(word).name for word in (trainers or pythons or tree)[0].title.split())
            patience = SECONDS_FOR_A_LIKELY_TRAINER if trainers else _patience_with(tree)
            if trainers or all(each.words[0] for each in tree):  # in an exec or an exit, /proc shows no program
                self.title, self._patience = title, patience
        self.has_trained |= bool(trainers)
        self.has_a_driver |= any(each.pid in drivers for each in tree)
        self.has_a_trainers_name |= bool(named)
        if trainers or (self._patience > _SECONDS_FOR_A_PROGRAM and self._has_been_busy(tree)):
            self._active_at = time.monotonic()
        for process in (self.root, *trainers):  # not every process's: `get-token > file` is no log
            self._note_logs(process)

    def _has_been_busy(self, tree: Sequence[Process]) -> bool:
        used = sum(each.cpu_seconds - self._cpu_seconds.get(each, 0) for each in tree if not each.is_shell)
        if used >= _BUSY_CPU_SECONDS:
            self._cpu_seconds = {each: each.cpu_seconds for each in tree}
        return used >= _BUSY_CPU_SECONDS

    def _note_logs(self, process: Process) -> None:
        for number in (1, 2):
            with suppress(OSError, IndexError):
                path = process.descriptor_target(f"fd/{number}")
                if path not in self.logs and Path(path).is_file():
                    flags = int(process.read(f"fdinfo/{number}").partition("flags:")[2].split()[0], 8)
                    self.logs[path] = Path(path).stat().st_size if flags & os.O_APPEND else 0


def _has_a_trainers_name(python: Process) -> bool:
    program = [Path(word).name for word in python.words[1:2] if " " not in word]  # torchrun has no suffix
    return bool(_TRAINERS_NAME.search(" ".join([python.title, *program])))


def _patience_with(tree: Sequence[Process]) -> float:
    shells = [each for each in tree if each.is_shell]
    programs = (call.program for shell in shells[:1] for call in calls_in(shell.words))
    if any(map(_RUNS_PYTHON.fullmatch, programs)) or any(map(ray_traces.has_imported_ray, tree)):
        return SECONDS_FOR_A_LIKELY_TRAINER
    return SECONDS_FOR_A_SCRIPT if shells or any(each.is_python for each in tree) else _SECONDS_FOR_A_PROGRAM

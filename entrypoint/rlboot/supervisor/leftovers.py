"""A process that a script has left running, and whether it is the job's work."""

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from rlboot.system import ray_traces
from rlboot.system.procfs import Process

_SECONDS_TO_EXEC = 0.5  # for `nohup` and its kin to become the program that they start
SECONDS_TO_SHOW_ITSELF = 15  # for an idle script to start a trainer or import Ray
_BUSY_CPU_SECONDS = 0.5  # within that time
_TRAINS = re.compile(r"(^|[ /.])(train(er|ing)?(_(?!\w*(serv|monitor))\w+)?(\.py|$)|torchrun)")


class Leftover:
    """An orphan of the script, with all below it. What it has shown of itself is remembered after its end."""

    def __init__(self, root: Process) -> None:
        self.root, self.title = root, root.title
        self.exit_code: int | None = None
        self.has_a_launcher = False
        self.is_work = False
        self.logs: dict[str, int] = {}  # the files that its output goes to, and where its own part begins
        self._has_a_script = False
        self._first_seen = self._busy_at = time.monotonic()
        self._cpu_seconds = 0.0

    def observe(self, tree: Sequence[Process], launchers: Collection[int]) -> None:
        pythons = [each for each in tree if each.is_python]
        if tree:
            self._has_a_script = bool(pythons) or any(each.is_shell for each in tree)
        self.has_a_launcher = any(each.pid in launchers for each in tree)
        if tree and not self.is_work:
            self.title = " ".join(Path(word).name for word in (pythons or tree)[0].title.split())
            self.is_work = self.has_a_launcher or any(map(_trains, pythons))
        if (used := sum(each.cpu_seconds for each in pythons)) >= self._cpu_seconds + _BUSY_CPU_SECONDS:
            self._cpu_seconds, self._busy_at = used, time.monotonic()
        for process in (each for each in tree if not ray_traces.is_rays_own(each)):
            self._note_logs(process)

    @property
    def is_alive(self) -> bool:
        return self.exit_code is None

    @property
    def may_become_work(self) -> bool:
        """A busy Python is given as long as it stays busy: it may be importing, training or uploading."""
        if self._has_a_script:
            return self.is_alive and time.monotonic() - self._busy_at < SECONDS_TO_SHOW_ITSELF
        return self.is_alive and time.monotonic() - self._first_seen < _SECONDS_TO_EXEC

    def _note_logs(self, process: Process) -> None:
        for number in (1, 2):
            with suppress(OSError, IndexError):
                path = process.descriptor_target(f"fd/{number}")
                if path not in self.logs and Path(path).is_file():
                    flags = int(process.read(f"fdinfo/{number}").partition("flags:")[2].split()[0], 8)
                    self.logs[path] = Path(path).stat().st_size if flags & os.O_APPEND else 0


def _trains(python: Process) -> bool:
    """As a Ray driver, or by the usual names of a trainer that needs no Ray."""
    names = " ".join([python.title, *(Path(word).name for word in python.words[1:2] if " " not in word)])
    return not ray_traces.is_rays_own(python) and (ray_traces.has_imported_ray(python) or bool(_TRAINS.search(names)))

"""What /proc says of this node's processes. Any of them may end at any moment, so nothing here raises."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

SHELLS = ("bash", "sh", "dash", "zsh")
_STUB = "stub:"  # the name of a process that stands in for a fork, before that one's pid
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True, order=True)
class Process:
    """Two views of one process are equal, and the older of two processes sorts first."""

    ticks_from_boot: int
    pid: int
    name: str = field(compare=False)
    parent: int = field(compare=False)
    group: int = field(compare=False)
    session: int = field(compare=False)
    cpu_seconds: float = field(compare=False)
    has_exited: bool = field(compare=False)

    @property
    def started(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.ticks_from_boot / _TICKS_A_SECOND

    @property
    def words(self) -> list[str]:
        return self.read("cmdline").rstrip("\0").split("\0")

    @property
    def title(self) -> str:
        """The program and its script, without arguments, which may hold a secret. Ray's actors name themselves here."""
        program, *arguments = self.words
        script = [word for word in arguments[:3] if word.endswith((".py", ".sh")) and not {" ", "="} & set(word)]
        if self.is_python and "-m" in takewhile(lambda word: word.startswith("-"), arguments):
            script = arguments[arguments.index("-m") :][:2]
        return " ".join([program or self.name, *script])[:200]

    @property
    def is_shell(self) -> bool:
        return Path(self.words[0]).name in SHELLS

    @property
    def is_a_stub(self) -> bool:
        return self.name.startswith(_STUB)

    @property
    def is_python(self) -> bool:
        return Path(self.descriptor_target("exe")).name.startswith("python")

    def read(self, name: str) -> str:
        with suppress(OSError):
            return Path("/proc", str(self.pid), name).read_text(errors="replace")
        return ""

    def descriptor_target(self, name: str) -> str:
        """Where `exe`, or a descriptor such as `fd/1`, leads: a path, or something like `pipe:[1234]`."""
        with suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/{name}")  # noqa: PTH115
        return ""

    def catches(self, number: int) -> bool:
        return self._has_signal("SigCgt:", number)

    def ignores(self, number: int) -> bool:
        return self._has_signal("SigIgn:", number)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, number)

    def _has_signal(self, key: str, number: int) -> bool:
        mask = [*self.read("status").partition(key)[2].split(), "0"][0]
        return bool(int(mask, 16) >> (number - 1) & 1)


def living() -> list[Process]:
    """A process of the fork server's counts as its stub's child."""
    found = (read(int(folder.name)) for folder in Path("/proc").glob("[0-9]*"))
    alive = [process for process in found if process and not process.has_exited]
    stubs = {process.name: process.pid for process in alive if process.is_a_stub}
    return [replace(each, parent=stub) if (stub := stubs.get(f"{_STUB}{each.pid}")) else each for each in alive]


def read(pid: int) -> Process | None:
    with suppress(OSError, ValueError):
        before, _, after = Path("/proc", str(pid), "stat").read_text(errors="replace").rpartition(")")
        state, *fields = after.split()
        parent, group, session = map(int, fields[:3])
        cpu_seconds = (int(fields[10]) + int(fields[11])) / _TICKS_A_SECOND
        return Process(
            int(fields[18]), pid, before.partition(" (")[2], parent, group, session, cpu_seconds, state == "Z"
        )
    return None


def trees(roots: Iterable[Process], among: Iterable[Process]) -> list[Process]:
    """The roots and all below them, each parent before its children."""
    children = defaultdict(list)
    for process in among:
        children[process.parent].append(process)
    found = list(roots)
    for process in found:
        found.extend(children.pop(process.pid, []))
    return list(dict.fromkeys(found))


def signal_groups(processes: Iterable[Process], number: signal.Signals) -> None:
    for group in {process.group for process in processes} - {os.getpgrp()}:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)

"""In a new fork: take on all that its stub was started with, and run the stub's program."""

import ctypes
import io
import os
import resource
import runpy
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.system import stack_hook
from rlboot.system.processes import end_with_the_parent
from rltrain.forks.stub import PASSED_ON, STREAMS, STUB

_LIMITS = {number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}


@dataclass(frozen=True)
class Request:
    words: list[str]  # after the interpreter's name
    env: dict[str, str]
    folder: str
    path: list[str]
    pid: int
    umask: int
    streams: Sequence[int]


def run(request: Request, written_by_imports: Mapping[str, str]) -> None:
    os.setsid()  # Ray kills a worker's whole process group
    end_with_the_parent()
    for number in (*PASSED_ON, signal.SIGCHLD):
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    _take_streams(request.streams)
    _take_limits(request)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update({**request.env, **written_by_imports, STUB: str(request.pid)})
    if stack_hook.VARIABLE in os.environ:
        stack_hook.install()
    _seed_anew()
    _run_program(request.words)


def _take_streams(streams: Sequence[int]) -> None:
    for number, stream in zip(STREAMS, streams, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    for number, name in ((1, "stdout"), (2, "stderr")):  # the server's have noted whether they can seek
        old = getattr(sys, f"__{name}__")
        new = io.TextIOWrapper(io.FileIO(number, "w", closefd=False), old.encoding, old.errors, write_through=True)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _take_limits(request: Request) -> None:
    os.umask(request.umask)
    with suppress(OSError):
        os.sched_setaffinity(0, os.sched_getaffinity(request.pid))
        for limit in _LIMITS:
            resource.setrlimit(limit, resource.prlimit(request.pid, limit))


def _seed_anew() -> None:
    """Python's own `random` sees to this itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _run_program(words: list[str]) -> None:
    sys.orig_argv = [sys.executable, *words]
    if words[0] == "-m":
        _retitle(sys.orig_argv)  # Ray's workers do that themselves
        sys.argv = words[1:]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path.insert(0, str(Path(words[0]).parent))
        runpy.run_path(words[0], run_name="__main__")


def _retitle(words: Sequence[str]) -> None:
    """So that `ps` and a stalled job's stacks name the program, and not the server."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    if size := end - start:
        ctypes.memmove(start, os.fsencode("\0".join(words))[: size - 1].ljust(size, b"\0"), size)

"""Import the libraries, and tell whether a given process would have imported the same."""

import gc
import importlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.util.wording import gist, listing

# The interpreter and compiled libraries read these, or Python code looks for their prefix, so no read is recorded.
_READ_UNSEEN = re.compile(
    r"PYTHON.*|(LD|MALLOC|GLIBC|LC|MKL|OPENBLAS|OMP|GOMP|KMP|NPY|ARROW|JE|ATEN|TORCH|PYTORCH|GRPC|TQDM|FSSPEC)_.*"
    r"|.*_NUM_THREADS|LANG|TZ"
)
# Left alone, the imports would start threads and the CUDA driver, and neither survives a fork.
_WHILE_IMPORTING = {
    "OMP_NUM_THREADS": "1",  # as Ray gives its workers
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
}
_OPEN_ONCE_A_DRIVER_HAS_STARTED = ("/dev/nvidia-uvm", "/dev/kfd")


@dataclass(frozen=True)
class Imports:
    began: float
    path: Sequence[str]
    env: Mapping[str, str]  # as it was before
    read: frozenset[str]
    written: Mapping[str, str]
    packages: frozenset[str]
    files: Sequence[str]
    fault: str | None  # why this process must never fork

    @classmethod
    def load(cls, modules: Sequence[str]) -> "Imports":
        began, path, env = time.time(), list(sys.path), dict(os.environ)
        os.environ.update(during := _WHILE_IMPORTING | env)
        fault = None
        gc.disable()
        with _recording_reads() as read:
            try:
                for module in modules:
                    importlib.import_module(module)
            except Exception as error:
                fault = f"it could not import {module}: {gist(error)}"
        gc.freeze()  # or each fork's first collection would copy every page
        gc.enable()
        written = {name: value for name, value in os.environ.items() if during.get(name) != value}
        packages = frozenset(name.partition(".")[0] for name in sys.modules)
        files = [file for module in list(sys.modules.values()) if (file := _file_of(module))]
        return cls(began, path, env, frozenset(read), written, packages, files, fault or next(_hazards(), None))

    def objections(self, env: Mapping[str, str], path: Sequence[str], folder: str) -> Iterator[str]:
        """`path` is the start of that process's `sys.path`, and `folder` will be put in front of it."""
        if self.fault:
            yield self.fault
        if changed := [name for name in sorted({*env, *self.env}) if self._would_be_stale(name, env.get(name))]:
            yield f"the job changed {listing(changed)}, which the imports had read"
        if path != self.path[: len(path)]:
            yield "the job has another Python path"
        for name in sorted(self.packages.intersection(_modules_in(Path(folder)))):
            if not str(_file_of(sys.modules.get(name))).startswith(str(Path(folder, name))):
                yield f"{folder} has its own {name}"
        for file in (*self.path, *self.files):
            with suppress(OSError):
                if os.stat(file).st_ctime >= self.began:  # noqa: PTH116 (thousands, at each fork)
                    yield f"{file} has changed since the imports"

    def _would_be_stale(self, name: str, value: str | None) -> bool:
        matters = name in self.read or name in self.written or bool(_READ_UNSEEN.fullmatch(name))
        seen = (_WHILE_IMPORTING | dict(self.env) | dict(self.written)).get(name)
        return matters and value not in (self.env.get(name), seen)


@contextmanager
def _recording_reads() -> Iterator[set[str]]:
    """The variables that Python code asks for by name."""
    read: set[str] = set()

    class Listed(str):
        """A name that came from a walk over all the variables, as in `os.environ.copy()`."""

    class Recording(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: str) -> object:
            if not isinstance(name, Listed):
                read.add(name)
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            return map(Listed, super().__iter__())

    os.environ.__class__ = Recording
    yield read
    os.environ.__class__ = os._Environ


def _file_of(module: object) -> str | None:
    """Not by `getattr`, at which a lazy module would import more."""
    with suppress(AttributeError):
        return file if isinstance(file := object.__getattribute__(module, "__file__"), str) else None
    return None


def _modules_in(folder: Path) -> set[str]:
    return {file.stem for file in folder.glob("*.py")} | {file.parent.name for file in folder.glob("*/__init__.py")}


def _hazards() -> Iterator[str]:
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        yield "an import started a thread"
    opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
    if opened.intersection(_OPEN_ONCE_A_DRIVER_HAS_STARTED) or _torch_would_refuse_a_fork():
        yield "an import started the GPU's driver"


def _torch_would_refuse_a_fork() -> bool:
    """It does once it has asked CUDA for the GPUs, as when NVML cannot count them. Only a fork can tell."""
    if not (torch := sys.modules.get("torch")):
        return False
    if pid := os.fork():
        return bool(os.waitpid(pid, 0)[1])
    try:
        os._exit(torch.cuda._is_in_bad_fork() and torch.cuda.device_count() > 0)
    finally:
        os._exit(1)

"""Run functions on the cluster's nodes and copy files between them, through Ray."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

# Together these bound the memory that copying takes, whatever the size of the files.
_CHUNK_BYTES = 16 * 1024 * 1024
_PARALLEL_COPIES = 8
_CALL_TIMEOUT = 900


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    gpus: int
    cpus: float


@dataclass(frozen=True)
class FileTransfer:
    source: Node
    path: Path
    size: int
    destination: Node
    new_path: Path


class Nodes:
    def __init__(self) -> None:
        """The process must already be connected to Ray."""
        import ray  # here, because it takes a second, and `rlbake check` does not need it

        self._ray = ray
        self._task = ray.remote(num_cpus=0, max_retries=0)(rlboot_call)
        found = [
            Node(n["NodeID"], n["NodeManagerAddress"], int(n["Resources"].get("GPU", 0)), n["Resources"].get("CPU", 0))
            for n in ray.nodes()
            if n["Alive"]
        ]
        self.all = sorted(found, key=lambda node: node.address)  # as text, which is how verl orders its ranks
        self.with_gpus = [node for node in self.all if node.gpus]
        self.here = next(node for node in self.all if node.id == ray.get_runtime_context().get_node_id())

    @classmethod
    @contextmanager
    def connected(cls) -> Iterator["Nodes"]:
        import ray

        if ray.is_initialized():  # in a main's process, the connection is the main's to end
            yield cls()
            return
        ray.init(os.environ.get("RAY_ADDRESS") or "auto", log_to_driver=False, logging_level=logging.ERROR)
        try:
            yield cls()
        finally:
            ray.shutdown()

    @cached_property
    def working_folder(self) -> str:
        return self.each(os.getcwd)[self.here]

    def each(self, function: Callable[..., Result], *arguments: object) -> dict[Node, Result]:
        calls = [self._start(node, function, *arguments) for node in self.all]
        return dict(zip(self.all, self._ray.get(calls, timeout=_CALL_TIMEOUT), strict=True))

    def on(self, node: Node, function: Callable[..., Result], *arguments: object) -> Result:
        result: Result = self._ray.get(self._start(node, function, *arguments), timeout=_CALL_TIMEOUT)
        return result

    def spread(self, function: Callable[..., Result], work: Mapping[Node, Sequence[object]]) -> list[Result]:
        """Each node with its own arguments, for as long as it takes."""
        return list(self._ray.get([self._start(node, function, *arguments) for node, arguments in work.items()]))

    def home_of(self, rank: int, world: int) -> Node:
        """Where that rank runs if the trainer fills the cluster."""
        return self.with_gpus[rank * len(self.with_gpus) // world]

    def copy_files(self, transfers: Iterable[FileTransfer]) -> None:
        """Each file appears complete or not at all."""
        threads = ThreadPoolExecutor(_PARALLEL_COPIES)
        try:
            list(threads.map(self._copy, transfers))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _copy(self, transfer: FileTransfer) -> None:
        partial = transfer.new_path.with_name(f".{transfer.new_path.name}.{transfer.destination.id[:8]}")
        for offset in range(0, transfer.size or 1, _CHUNK_BYTES):
            chunk = self._start(transfer.source, _read, transfer.path, offset)  # it never passes through this process
            self.on(transfer.destination, _write, partial, offset, chunk)
        self.on(transfer.destination, os.replace, partial, transfer.new_path)

    def _start(self, node: Node, function: Callable[..., object], *arguments: object) -> Any:
        there = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        return self._task.options(scheduling_strategy=there).remote(function, *arguments)


def rlboot_call(function: Callable[..., Result], *arguments: object) -> Result:
    """rlboot ignores Ray tasks of this name when it looks for idle nodes."""
    return function(*arguments)


def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)


def _write(path: Path, offset: int, chunk: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab" if offset else "wb") as file:
        file.write(chunk)

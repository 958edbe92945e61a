"""Reach every node's own disk, through Ray."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

# Together these bound the memory that carrying takes, whatever the size of the files.
_PIECE = 16 * 1024 * 1024
_FILES_AT_ONCE = 8
_SECONDS_FOR_A_CALL = 900


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    gpus: int
    cpus: float


@dataclass(frozen=True)
class Parcel:
    source: Node
    path: Path
    size: int
    destination: Node
    new_path: Path


class Nodes:
    def __init__(self) -> None:
        """For a process that is connected already."""
        import ray  # it takes a second, which `rlbake check` should not pay

        self._ray = ray
        self._task = ray.remote(num_cpus=0, max_retries=0)(_call)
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
        return dict(zip(self.all, self._ray.get(calls, timeout=_SECONDS_FOR_A_CALL), strict=True))

    def on(self, node: Node, function: Callable[..., Result], *arguments: object) -> Result:
        result: Result = self._ray.get(self._start(node, function, *arguments), timeout=_SECONDS_FOR_A_CALL)
        return result

    def carry(self, parcels: Iterable[Parcel]) -> None:
        """Each file appears whole or not at all."""
        threads = ThreadPoolExecutor(_FILES_AT_ONCE)
        try:
            list(threads.map(self._carry, parcels))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _carry(self, parcel: Parcel) -> None:
        partial = parcel.new_path.with_name(f".{parcel.new_path.name}.{parcel.destination.id[:8]}")
        for offset in range(0, parcel.size or 1, _PIECE):
            piece = self._start(parcel.source, _read, parcel.path, offset)  # it never passes through this process
            self.on(parcel.destination, _write, partial, offset, piece)
        self.on(parcel.destination, os.replace, partial, parcel.new_path)

    def _start(self, node: Node, function: Callable[..., object], *arguments: object) -> Any:
        there = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        return self._task.options(scheduling_strategy=there).remote(function, *arguments)


def _call(function: Callable[..., Result], *arguments: object) -> Result:
    return function(*arguments)


def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE)


def _write(path: Path, offset: int, piece: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab" if offset else "wb") as file:
        file.write(piece)

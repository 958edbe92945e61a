"""What every platform's module works with: the node's surroundings in, a Cluster out."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlboot.verdict import UsageError

MOST_NODES = 10_000
_LARGEST_FILE = 4 * 1024 * 1024


@dataclass(frozen=True)
class Cluster:
    nodes: int | None  # None only for a running Ray cluster, which has to be asked
    rank: int
    head: str | None
    hosts: tuple[str, ...] = ()  # in rank order, where the platform lists them
    job: str = ""  # the platform's name for the job, by which nodes of different jobs are told apart
    interface: str | None = None
    output: Path | None = None
    platform: str = ""

    def host(self, rank: int) -> str | None:
        return self.hosts[rank] if self.hosts else None


class Surroundings:
    """All that discovery may look at. Values are trimmed, and an empty one counts as unset."""

    def __init__(self, env: Mapping[str, str], root: Path, hostname: str) -> None:
        self._env = {name: trimmed for name, value in env.items() if (trimmed := value.strip(" \t\r\n"))}
        self._root = root
        self.hostname = hostname.strip()

    def get(self, name: str) -> str | None:
        return self._env.get(name)

    def first_set(self, *names: str) -> str | None:
        return next((name for name in names if name in self._env), None)

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self._env]:
            given = [name for name in names if name in self._env]
            raise UsageError(
                f"{' and '.join(missing)} {'is' if len(missing) == 1 else 'are'} not set"
                + (f", although {' and '.join(given)} {'is' if len(given) == 1 else 'are'}." if given else "."),
                "Set what is missing on every node, or pass it on to the container.",
            )

    def text(self, name: str) -> str:
        self.require(name)
        return self._env[name]

    def number(self, name: str) -> int:
        return whole_number(self.text(name), name)

    def path(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def json_file(self, path: str, source: str) -> Any:
        try:
            with self.path(path).open("rb") as file:
                return parse_json(file.read(_LARGEST_FILE), source)
        except OSError as error:
            raise UsageError(f"Cannot read {source}: {error.strerror}.", "Mount it, and make it readable.") from error

    def numbered(self, size: str, rank: str, head: str, *, job: str = "") -> Cluster:
        """The cluster of a platform that gives size, rank and head in three variables."""
        if not self.get(size):
            self.require(size, rank, head)
        nodes = checked_size(self.number(size), size)
        if nodes > 1:
            self.require(size, rank, head)
        own_rank = checked_rank(self.number(rank), rank, nodes, size) if self.get(rank) else 0
        return Cluster(nodes, own_rank, self.get(head), job=job)


@dataclass(frozen=True)
class Platform:
    name: str
    markers: tuple[str, ...]  # variables, or files by their absolute paths
    read: Callable[[Surroundings], Cluster]
    summary: str  # for the docs: where size, rank and head come from

    def is_present(self, around: Surroundings) -> bool:
        return any(around.path(m).exists() if m.startswith("/") else around.get(m) for m in self.markers)


def whole_number(value: object, source: str) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise UsageError(f"{source} is {text[:40]!r}, which is not a whole number.", "Correct it.")
    return int(text)


def checked_size(nodes: int, source: str) -> int:
    if not 1 <= nodes <= MOST_NODES:
        raise UsageError(f"{source} gives {nodes} nodes.", f"A cluster has from 1 to {MOST_NODES}.")
    return nodes


def checked_rank(rank: int, source: str, nodes: int, size_source: str) -> int:
    if rank >= nodes:
        raise UsageError(f"{source} is {rank}, but {size_source} gives {nodes} nodes.", f"Count from 0 to {nodes - 1}.")
    return rank


def checked_hosts(hosts: object, source: str) -> tuple[str, ...]:
    if not isinstance(hosts, Sequence) or isinstance(hosts, str) or not all(isinstance(host, str) for host in hosts):
        raise UsageError(f"{source} is missing, or is not a list of host names.", "Correct it.")
    names = tuple(filter(None, (host.strip() for host in hosts)))
    checked_size(len(names), source)
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(f"{source} lists {twice[0]} more than once.", "List each node once.")
    return names


def parse_json(text: str | bytes, source: str) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid JSON ({error}).", "Check that it arrived whole.") from error


def json_object(value: object, source: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{source} is missing, or is not a JSON object.", "Correct it.")
    return value


def disagreement(first: str, first_value: object, second: str, second_value: object) -> UsageError:
    return UsageError(
        f"{first} gives {first_value}, but {second} gives {second_value}.", "Make them agree, or unset the stale one."
    )

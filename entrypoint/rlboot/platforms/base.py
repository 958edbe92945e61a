"""What every platform's module works with: the node's surroundings in, a Cluster out."""

import asyncio
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from rlboot.specs.facts import Facts
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import UsageError, Verdict
from rlboot.system import command
from rlboot.system.processes import Processes

CORRECT_OR_OVERRIDE = "Correct it, or set RLBOOT_NODES, RLBOOT_RANK and RLBOOT_HEAD in its place."
MOST_NODES = 10_000
_HOST = re.compile(r"(\w|::)[\w.:%-]*|\[[\w:.%]+\](:[0-9]+)?")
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
    sized_by: str = "the platform"  # the variable or file that gave the size
    platform: str = ""
    port: int | None = None  # one that the platform has reserved on the head, whose host may run other jobs
    deadline: float | None = None  # when it will end the job, in Unix seconds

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
            given = [name for name in dict.fromkeys(names) if name in self._env]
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

    def unix_time(self, name: str) -> float | None:
        return float(text) if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text := self.get(name) or "") else None

    def has_file(self, path: str) -> bool:
        return os.path.lexists(self._root / path.lstrip("/"))

    def json_file(self, path: str, source: str) -> Any:
        try:
            with (self._root / path.lstrip("/")).open("rb") as file:
                return parse_json(file.read(_LARGEST_FILE), source)
        except OSError as error:
            raise UsageError(f"Cannot read {source}: {error.strerror}.", "Mount it, and make it readable.") from error

    def numbered(self, size: str, rank: str, head: str, *, job: str = "", strict: bool = False) -> Cluster:
        """The cluster of a platform that gives size, rank and head in three variables.

        A size of 1 needs neither rank nor head, unless `strict`.
        """
        with Problems() as problems:
            with problems.noted():
                if strict or (self.get(size) or "").lstrip("0") != "1":
                    self.require(size, rank, head)
            nodes = self.optional_number(size, problems)
            own_rank = self.optional_number(rank, problems) or 0
            if nodes is not None:
                checked_rank(own_rank, rank, checked_size(nodes, size), size)
        return Cluster(nodes, own_rank, self.get(head), job=job, sized_by=size)

    def optional_number(self, name: str, problems: "Problems") -> int | None:
        with problems.noted():
            return self.number(name) if self.get(name) else None
        return None

    def with_value(self, name: str, value: object) -> "Surroundings":
        """The same surroundings, for a platform that first has to work a value out."""
        return Surroundings({**self._env, name: str(value)}, self._root, self.hostname)

    def refuse_several_processes(self, local_rank: str, fix: str, problems: "Problems") -> None:
        if self.get(local_rank) != "-1" and self.optional_number(local_rank, problems):  # -1 is "not distributed"
            error = UsageError(
                f"{local_rank} is {self.get(local_rank)}, so rlboot runs more than once on this node.", fix
            )
            problems.add(error)


class Problems:
    """Gathers usage errors, and raises them as one on the way out, so that one run shows every mistake."""

    def __init__(self) -> None:
        self._found: list[Verdict] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.add(error)

    def add(self, error: UsageError) -> None:
        self._found.append(error.verdict)

    def __enter__(self) -> "Problems":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._found and (error is None or isinstance(error, UsageError)):
            found = [*self._found, *([error.verdict] if error else [])]
            fixes = dict.fromkeys(verdict.fix for verdict in found)
            raise UsageError(" ".join(verdict.message for verdict in found), " ".join(fixes))


class Contract:
    """What a platform expects of a container, beyond finding its peers. Most expect nothing."""

    async def prepare(self, cluster: Cluster, facts: Facts, env: dict[str, str], processes: Processes) -> None:
        """On every node, before Ray starts there. It may add to `env`."""

    def job(self, arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
        return command.resolve(arguments, env)

    def record(self, verdict: Verdict) -> None:
        """On every node, before any has exited."""

    async def linger(self, settings: Settings, must_leave: "asyncio.Future[None]") -> None:
        """On every node, once the verdict is recorded. `must_leave` is done when the platform is about to kill it."""


@dataclass(frozen=True)
class Platform:
    name: str
    markers: tuple[str, ...]  # variables, or files by their absolute paths
    read: Callable[[Surroundings], Cluster]
    summary: str  # for the docs: where size, rank and head come from
    harmless: tuple[str, ...] = ()  # as NAME=PATTERN: values with which a marker does not count
    contract: type[Contract] = Contract

    def is_present(self, around: Surroundings) -> bool:
        return any(
            around.has_file(marker) if marker.startswith("/") else around.get(marker)
            for marker in self.markers
            if not any(fnmatchcase(f"{marker}={around.get(marker)}", pattern) for pattern in self.harmless)
        )


def whole_number(value: object, source: str) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise UsageError(f"{source} is {text[:40]!r}, which is not a whole number.", CORRECT_OR_OVERRIDE)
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
        raise UsageError(f"{source} is missing, or is not a list of host names.", CORRECT_OR_OVERRIDE)
    names = tuple(filter(None, (host.strip() for host in hosts)))
    checked_size(len(names), source)
    if odd := [name for name in names if not _HOST.fullmatch(name)]:
        raise UsageError(f"{source} has {odd[0][:80]!r}, which is not a host's name or address.", CORRECT_OR_OVERRIDE)
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(f"{source} lists {twice[0]} more than once.", "List each node once.")
    return names


def parse_json(text: str | bytes, source: str) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid JSON ({error}).", "Check that it is not truncated.") from error


def json_object(value: object, source: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{source} is missing, or is not a JSON object.", CORRECT_OR_OVERRIDE)
    return value


def disagreement(
    first: str, first_value: object, second: str, second_value: object, fix: str = "Unset the stale one."
) -> UsageError:
    return UsageError(f"{first} gives {first_value}, but {second} gives {second_value}.", fix)

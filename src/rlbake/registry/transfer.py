"""Follow the daemon's progress events for a push or a pull, and retry after a transient error."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from docker.errors import APIError
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

from rlbake.console import err, say

_PAUSES = (2, 5, 15)  # seconds. The daemon has by then retried each layer itself.
_TRANSIENT = re.compile(
    r"toomanyrequests|throttl|rate exceeded|\b(429|50[0234])\b|timeout|timed out|\bEOF\b|connection (reset|refused)"
    r"|broken pipe|closed network connection|temporary failure|blob upload unknown",
    re.IGNORECASE,
)
_DENIAL = re.compile("denied|unauthorized|forbidden|authentication required|no basic auth|credential not found", re.I)
_DONE = ("Pushed", "Pull complete")
_THERE_ALREADY = ("Layer already exists", "Already exists", "Mounted from")

Events = Iterable[Mapping[str, Any]]


class TransferError(Exception):
    """Its message is the daemon's, or oras's."""


@dataclass(frozen=True)
class Sent:
    digest: str
    layers_moved: int
    layers_present: int


@dataclass
class _Seen:
    digest: str = ""
    moved: set[str] = field(default_factory=set)
    there_already: set[str] = field(default_factory=set)


def follow(start: Callable[[], Events]) -> Sent:
    result = _Seen()
    retrying(lambda: _read(start, result))
    return Sent(result.digest, len(result.moved), len(result.there_already))


def retrying(attempt: Callable[[], None]) -> None:
    for pause in _PAUSES:
        try:
            return attempt()
        except TransferError as error:
            if not _TRANSIENT.search(str(error)) or is_denial(str(error)):
                raise
            say(f"Trying again in {pause} s, after: {error}", "yellow")
            time.sleep(pause)
    return attempt()


def is_denial(message: str) -> bool:
    return bool(_DENIAL.search(message))


def _read(start: Callable[[], Events], result: _Seen) -> None:
    """The daemon answers 200 at once, so a failure comes as an error event, or as a stream that ends early."""
    bars: dict[str, TaskID] = {}
    columns = (TextColumn("{task.description}"), BarColumn(), DownloadColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        try:
            for event in start():
                if "error" in event or "errorDetail" in event:
                    raise TransferError(event.get("error") or event["errorDetail"].get("message"))
                layer, status, detail = event.get("id", ""), event.get("status", ""), event.get("progressDetail") or {}
                if named := re.search(r"[Dd]igest: (sha256:[0-9a-f]{64})", status):
                    result.digest = named[1]
                elif detail.get("total"):
                    if layer not in bars:
                        bars[layer] = progress.add_task(layer)
                    progress.update(bars[layer], completed=detail.get("current", 0), total=detail["total"])
                elif status.startswith((*_DONE, *_THERE_ALREADY)) and layer not in result.moved | result.there_already:
                    (result.moved if status in _DONE else result.there_already).add(layer)
                    err.print(f"{layer}  {status.lower()}")
                    if layer in bars:
                        progress.remove_task(bars.pop(layer))
        except APIError as error:
            raise TransferError(error.explanation) from error
    if not result.digest:
        raise TransferError("unexpected EOF: the daemon reported no digest")

"""Local Docker: `rlbake run`, in a process that outlives its terminal."""

import fcntl
import json
import os
import secrets
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlbake.cluster.containers import LABEL
from rlbake.cluster.summary import read_report
from rlbake.errors import RlbakeError, show
from rlbake.schedulers.base import Advance, Handle, Scheduler, State, Status, UnknownJobError
from rlbake.schedulers.folder import GrowingLog, copy_results
from rlboot.util.redaction import redacted


def detach(out: Path, run: Callable[[], int]) -> Handle:
    """The process holds a lock on its record while it lives, and adds a line to it when the job has ended."""
    name = secrets.token_hex(4)
    with (out / f".job-{name}").open("a", buffering=1) as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        if child := os.fork():
            print(json.dumps({"pid": child}), file=record)
            return Handle("local", (name, *out.absolute().parts[1:]))
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(out / f".job-{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream.fileno())
            print(json.dumps(_ending(out, run)), file=record)
        finally:
            os._exit(0)


def _ending(out: Path, run: Callable[[], int]) -> dict[str, object]:
    try:
        exit_code, report = run(), read_report(out)
    except Exception as error:  # nobody is there to read a traceback
        if isinstance(error, RlbakeError):
            show(error)
        return {"exit_code": getattr(error, "exit_code", 1), "reason": redacted(str(error))}
    return {
        "exit_code": exit_code,
        "reason": f"{report['message']} {report['fix']}".strip(),
        "cause": report.get("cause"),
    }


class LocalJob(Scheduler):
    seconds_between_looks = 0.3

    def __init__(self, name: str, *folder: str) -> None:
        self._out = Path("/", *folder)
        self._record, self._logs = self._out / f".job-{name}", dict[Path, GrowingLog]()

    def status(self) -> Status:
        is_alive, record = self._read()
        if "exit_code" in record:
            ended = Status.ended(record["exit_code"])
            return Status(ended.state, record["reason"], ended.exit_code, record.get("cause"))
        if not is_alive:
            fix = f"Its containers may still be there: `docker ps -a --filter label={LABEL}` lists them."
            raise UnknownJobError("The process that ran the job has gone, and did not say how the job ended.", fix)
        has_started = any(log.stat().st_size for log in self._out.glob("logs/*.log"))
        return Status(State.RUNNING) if has_started else Status(State.PENDING, "Its containers are starting.")

    def new_lines(self) -> Iterator[tuple[str, str]]:
        is_alive, _record = self._read()
        for path in sorted(self._out.glob("logs/*.log")):
            lines = self._logs.setdefault(path, GrowingLog(path)).new_lines(is_complete=not is_alive)
            yield from ((path.stem, line) for line in lines)

    def stop(self) -> None:
        is_alive, record = self._read()
        if is_alive and "is_stopping" not in record:  # a second signal would kill the nodes
            with self._record.open("a") as lines:
                print(json.dumps({"is_stopping": True}), file=lines)
            with suppress(ProcessLookupError):
                os.kill(record["pid"], signal.SIGTERM)

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        copy_results(self._out, out, advance, with_checkpoints=with_checkpoints)

    def folder(self) -> Path:
        return self._out

    def _read(self) -> tuple[bool, dict[str, Any]]:
        if not self._record.exists():
            raise UnknownJobError(
                f"{self._out} has no record of that job.", "Use the handle where the job was started."
            )
        with self._record.open() as record:
            try:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_alive = False
            except BlockingIOError:
                is_alive = True
            return is_alive, {key: value for line in record for key, value in json.loads(line).items()}

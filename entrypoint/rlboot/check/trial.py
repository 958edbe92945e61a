"""Run a job whose trainers only report their findings, for as long as that may bring more."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.check import reading, suppliers
from rlboot.specs.check import SANDBOX, SUPPLIER
from rlboot.specs.events import History
from rlboot.specs.findings import refusal
from rlboot.system import procfs
from rlboot.system.processes import describe_exit
from rlboot.util.lines import plain
from rlboot.util.redaction import is_secret, quoted

_SECONDS_TO_REACH_A_TRAINER, _SECONDS_ON_A_BUSY_MACHINE = 60, 180
_IDLE_SECONDS = 3  # after a trainer, or the script's end: what sleeps this long is a server, or waits for one
_MOST_TRAINERS = 8
_POLL_SECONDS = 0.05
_OUTPUT_BYTES = 256 * 1024


@dataclass(frozen=True)
class Trial:
    job: Sequence[str]
    env: Mapping[str, str]
    exit_code: int | None  # None if the job had to be ended
    ending: str  # ends the sentence "The script "
    output: str  # its end, and that of each log of its Pythons' errors: a paragraph each, the last written last

    def quote(self, said: str) -> str:
        own = {name: value for name, value in reading.assignments(self.job).items() if is_secret(name, value)}
        given = {name: value for name, value in self.env.items() if value[:1] != "/" or is_secret(name, value)}
        return quoted(said, {"given": given, "own": own})[:400]


def run(job: Sequence[str], env: Mapping[str, str], history: History) -> Trial:
    """Raises OSError if the job cannot be started."""
    logs = {log := history.path.with_name("output")}
    its_env = {**env, SUPPLIER: suppliers.in_the_job(job, env) or ""}
    with log.open("wb") as sink:
        script = subprocess.Popen(
            job, env=its_env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
        )
    reason = _follow(script, history, logs, _MOST_TRAINERS if SANDBOX in env else 1)
    code = script.poll()
    with suppress(ProcessLookupError):
        os.killpg(script.pid, signal.SIGKILL)
    history.refresh()
    in_order = sorted(filter(Path.is_file, logs), key=lambda file: file.stat().st_mtime_ns)
    output = "\n\n".join(filter(None, map(_tail, in_order)))
    return Trial(job, env, code, reason if code is None else describe_exit(code), output)


def _follow(script: "subprocess.Popen[bytes]", history: History, logs: set[Path], most_trainers: int) -> str:
    """Adds to `logs`, and returns why it stopped following."""
    trainers, cpu_seconds = 0, 0.0
    reached_at = busy_at = time.monotonic()
    while True:
        time.sleep(_POLL_SECONDS)
        code, now = script.poll(), time.monotonic()
        processes = [each for each in procfs.living() if each.session == script.pid]
        logs.update(Path(each.descriptor_target("fd/2")) for each in processes if each.is_python)
        if len(checks := history.refresh().checks) > trainers:
            trainers, reached_at = len(checks), now
        if abs((used := sum(each.cpu_seconds for each in processes)) - cpu_seconds) > 0.1 or history.running:
            cpu_seconds, busy_at = used, now
        if trainers >= most_trainers or any(refusal(each.findings) for each in checks):
            return "was stopped there"
        if code or (code == 0 and not processes):  # one that exits 0 may have left a trainer starting
            return "ended"
        is_idle, waited = now - max(busy_at, reached_at) > _IDLE_SECONDS, now - reached_at
        if is_idle and (trainers or code == 0):
            return "went on to wait for something"
        deserves_more = history.running or (not is_idle and cpu_seconds < waited / 2)
        if waited > (_SECONDS_ON_A_BUSY_MACHINE if deserves_more else _SECONDS_TO_REACH_A_TRAINER):
            return f"was still running after {waited:.0f} s"


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _OUTPUT_BYTES))
        lines = plain(file.read()).decode(errors="replace").splitlines()
    # A line of `set -x` may hold a secret.
    return "\n".join(line for line in lines if line.strip() and not line.startswith("+"))

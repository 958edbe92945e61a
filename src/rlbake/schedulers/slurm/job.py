"""Send a batch script, and follow its job."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from shutil import which

from rlbake.errors import RlbakeError
from rlbake.process import call, require
from rlbake.schedulers.base import Advance, Document, Handle, Scheduler, State, Status, UnknownJobError
from rlbake.schedulers.folder import GrowingLog, copy_results
from rlbake.schedulers.job import JobSpec
from rlbake.schedulers.slurm import script
from rlboot.specs.verdict import Outcome
from rlboot.util.redaction import redacted_data

_ON_THE_LOGIN_NODE = "Run this on the cluster's login node."
_SCRIPT = "job.sbatch"
_RUNNING = ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "RESIZING")
# The endings that are Slurm's own doing.
_ENDINGS = dict.fromkeys(("CANCELLED", "TIMEOUT", "PREEMPTED", "DEADLINE"), Outcome.STOPPED)
_ENDINGS |= dict.fromkeys(("NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY"), Outcome.LOST)


@dataclass(frozen=True)
class SlurmPlan:
    job: JobSpec
    options: script.Options

    @property
    def document(self) -> Document:
        return script.directives(self.job, self.options)

    def text(self, document: Document) -> str:
        options = replace(self.options, directives=redacted_data(self.options.directives))
        return script.script(self.job, options, redacted_data(document))

    def submit(self, document: Document) -> tuple[Handle, str]:
        """Secrets go in sbatch's environment, which Slurm passes to the job, since others can read the script."""
        text, out = script.script(self.job, self.options, document), self.options.out
        sbatch = require("sbatch", "Run this on the cluster's login node, or copy the output of --dry-run there.")
        out.mkdir(parents=True, exist_ok=True)
        (path := out / _SCRIPT).write_text(text)
        done = call([sbatch, "--parsable", path], env=self.job.secrets_with_a_token())
        if not (number := re.search(r"(?m)^(\d+)(;[\w.-]+)?$", done.tail)):
            raise RlbakeError("sbatch rejected the job.", "Correct the error above.", details=done.tail)
        return Handle("slurm", (number[0].replace(";", "@"), *out.parts[1:])), number[1]


class SlurmJob(Scheduler):
    seconds_between_looks = 3

    def __init__(self, number: str, *folder: str) -> None:
        """`number` is the job's id, and for another cluster's job `ID@CLUSTER`."""
        (self._number, _, cluster), self._folder, self._has_ended = number.partition("@"), folder, False
        self._where = [f"--clusters={cluster}"] * bool(cluster)

    def status(self) -> Status:
        about = self._as_the_controller_knows_it() or self._from_accounting()
        if self._folder and about.get("Command", own := str(self.folder() / _SCRIPT)) != own:
            about = {}  # the number is another job's, or another cluster's
        if not about and (verdict := Status.in_log(self._log.tail())):
            self._has_ended = True
            return verdict
        if not about:
            cause = f"Slurm no longer knows job {self._number}, and its log does not say how it ended."
            raise UnknownJobError(cause, f"See {self._log.path}, if it started at all.")
        state, (code, _, number) = about["JobState"], about["ExitCode"].partition(":")
        if state in _RUNNING:
            return Status(State.RUNNING)
        if state not in ("COMPLETED", "FAILED", *_ENDINGS):
            start = f", and may start at {about['StartTime']}" if about.get("StartTime", "")[:1].isdigit() else ""
            return Status(State.PENDING, f"It is {state} for the reason {about.get('Reason', 'None')}{start}.")
        self._has_ended = True
        is_stopped_early = int(number) == signal.SIGUSR1  # before the script had its trap
        ending = Outcome.STOPPED if is_stopped_early else _ENDINGS.get(state)
        exit_code = (
            ending.exit_code if ending else int(code) or (128 + int(number) if int(number) else state == "FAILED")
        )
        last_line = (log := self._log.tail()).strip().rpartition("\n")[2]
        return Status.ended(int(exit_code), f"Slurm says {state}. {last_line}".strip(), log)

    def new_lines(self) -> Iterator[tuple[str, str]]:
        return (("", line) for line in self._log.new_lines(is_complete=self._has_ended))

    def stop(self) -> None:
        """A plain scancel would signal every process, and kill them 30 s later."""
        gently = ["--batch", "--signal=USR1"] * (self.status().state == State.RUNNING)
        if not (done := call([require("scancel", _ON_THE_LOGIN_NODE), *self._where, *gently, self._number])).ok:
            raise RlbakeError(f"scancel did not stop job {self._number}.", "Correct the above.", details=done.tail)

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        copy_results(self.folder(), out, advance, with_checkpoints=with_checkpoints)

    def folder(self) -> Path:
        return self._log.path.parent

    @cached_property
    def _log(self) -> GrowingLog:
        if self._folder:
            return GrowingLog(Path("/", *self._folder, script.LOG.format(self._number)))
        if not (about := self._as_the_controller_knows_it()):
            raise UnknownJobError(
                f"Slurm no longer knows job {self._number}.", "Use its whole handle, from `rlbake jobs`."
            )
        return GrowingLog(Path(about["StdOut"]))

    def _as_the_controller_knows_it(self) -> dict[str, str]:
        """It forgets a job five minutes after its end."""
        done = call([require("scontrol", _ON_THE_LOGIN_NODE), *self._where, "--oneliner", "show", "job", self._number])
        if not (done.ok or "Invalid job id" in done.tail):
            raise RlbakeError("scontrol failed.", "Correct the error above.", details=done.tail)
        line = next((line for line in done.tail.splitlines() if "JobState=" in line), "")
        return dict(re.findall(r"(\w+)=(\S*)", line)[::-1])  # the first of each, since a comment comes later

    def _from_accounting(self) -> dict[str, str]:
        """Not every site has it."""
        flags = ["--allocations", "--noheader", "--parsable2", "--format=State,ExitCode", f"--jobs={self._number}"]
        rows = (
            re.findall(r"(?m)^([A-Z_]+).*\|(\d+:\d+)$", call(["sacct", *self._where, *flags]).tail)
            if which("sacct")
            else []
        )
        return dict(zip(("JobState", "ExitCode"), rows[-1], strict=True)) if rows else {}

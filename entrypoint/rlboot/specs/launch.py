"""What became of a trainer's launch. The launcher, deep inside the job, leaves it in a file for rlboot."""

import json
import os
import signal
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rlboot.specs.findings import PROBLEM, Finding, refusal
from rlboot.specs.verdict import Verdict
from rlboot.util.files import save
from rlboot.util.records import decode

VARIABLE = "RLBOOT_LAUNCH"  # names the file. Where it is set, a trainer starts by way of its launcher.


def say(message: str) -> None:
    """A launcher's own lines read as rlboot's."""
    print("".join(f"rlboot: {line}\n" for line in message.splitlines()), end="", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Launch:
    findings: tuple[Finding, ...] = ()
    is_checked: bool = True
    exit_code: int | None = None  # the trainer's own, which a script can hide
    model: str | None = None
    model_step: int = 0
    export_failure: Verdict | None = None

    @classmethod
    def read(cls, path: Path) -> "Launch | None":
        try:
            return decode(cls, json.loads(path.read_text()))
        except (OSError, ValueError):
            return None

    def write(self, path: Path) -> None:
        save(path, json.dumps(asdict(self)))

    def announce(self, record: Path) -> Verdict | None:
        """Leave word for rlboot, say what was found, and return any refusal. Under `check`, wait here to be killed."""
        self.write(record)
        if "RLBOOT_CHECK" in os.environ:
            signal.pause()
        for finding in (finding for finding in self.findings if finding.kind != PROBLEM):
            say(str(finding))
        if refused := refusal(self.findings):
            say(f"the trainer was not started. {refused.message}")
        return refused

    def amend(self, jobs_own: Verdict, last_step: int = 0) -> Verdict:
        """A script's exit code says little, since `| tee` alone turns any into 0."""
        if verdict := refusal(self.findings) or self.export_failure:
            return verdict
        if jobs_own.exit_code:
            return jobs_own
        remark, fix = self._remark(last_step)
        return replace(jobs_own, message=f"{jobs_own.message} {remark}".strip(), fix=f"{jobs_own.fix} {fix}".strip())

    def _remark(self, last_step: int) -> tuple[str, str]:
        if self.exit_code:
            return (
                f"But its trainer exited with code {self.exit_code}, and exported no model.",
                "Use `set -eo pipefail`.",
            )
        if not self.model:
            return "", ""
        adapter = ", with what was learned in lora_adapter/" if Path(self.model, "lora_adapter").exists() else ""
        if self.model_step < last_step:
            remark = (
                f"Its model is in {self.model}{adapter}, but is that of step {self.model_step}, and not {last_step}."
            )
            return remark, "verl skips its last save when trainer.total_epochs run out before total_training_steps."
        return f"Its model is in {self.model}{adapter}.", ""

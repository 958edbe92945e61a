"""The result of `rlboot check`."""

import json
from dataclasses import asdict

from rlboot.specs.events import Checked
from rlboot.specs.findings import NOT_CHECKED, PROBLEM, Finding, refusal
from rlboot.specs.verdict import Outcome
from rlboot.util.wording import count

COMMAND = "command"  # marks the finding that the job's program is missing
# Set under `check` when something may yet bring files or packages. It holds what that is, as a sentence's subject.
SUPPLIER = "RLBOOT_CHECK_SUPPLIER"


def unchecked(reason: str, fix: str) -> Checked:
    return Checked((Finding(NOT_CHECKED, reason, fix),), is_checked=False)


def exit_code(result: Checked) -> int:
    return Outcome.REFUSED.exit_code if refusal(result.findings) else 0


def describe(result: Checked, *, as_json: bool) -> str:
    if as_json:
        about = {"passed": not exit_code(result), "is_checked": result.is_checked}
        return json.dumps({**about, "findings": [asdict(finding) for finding in result.findings]})
    problems = sum(finding.kind == PROBLEM for finding in result.findings)
    ending = "The job can work, as far as its settings show." if result.is_checked else "The job was not checked."
    return "\n".join([*map(str, result.findings), f"Refused: {count(problems, 'problem')}." if problems else ending])

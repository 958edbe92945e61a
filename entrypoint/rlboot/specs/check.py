"""The result of `rlboot check`."""

import json
from collections import Counter
from dataclasses import asdict

from rlboot.specs.events import Checked
from rlboot.specs.findings import NOT_CHECKED, PROBLEM, Finding, refusal
from rlboot.specs.verdict import Outcome
from rlboot.util.redaction import redacted, redacted_data
from rlboot.util.wording import count

COMMAND = "command"  # marks the finding that the job's program is missing
# Set under `check` when something may yet bring files or packages. It holds what that is, as a sentence's subject.
SUPPLIER = "RLBOOT_CHECK_SUPPLIER"
# Set by `rlbake check`, in whose container a script can harm nothing. There it runs on past its trainers.
SANDBOX = "RLBOOT_CHECK_SANDBOX"


def unchecked(reason: str, fix: str) -> Checked:
    return Checked((Finding(NOT_CHECKED, reason, fix),), is_checked=False)


def exit_code(result: Checked, *, is_strict: bool = False) -> int:
    return Outcome.REFUSED.exit_code if refusal(result.findings) or (is_strict and not result.is_checked) else 0


def describe(result: Checked, *, as_json: bool, is_strict: bool = False) -> str:
    if as_json:
        about = {"passed": not exit_code(result, is_strict=is_strict), "is_checked": result.is_checked}
        return json.dumps({**about, "findings": redacted_data([asdict(finding) for finding in result.findings])})
    return redacted("\n".join([*map(str, result.findings), _last_line(result)]))


def _last_line(result: Checked) -> str:
    kinds = Counter(finding.kind for finding in result.findings)
    if kinds[PROBLEM]:
        return f"Refused: {count(kinds[PROBLEM], 'problem')}."
    if not result.is_checked:
        return "The job was not checked."
    rest = f", apart from the {count(kinds[NOT_CHECKED], 'thing')} not checked" if kinds[NOT_CHECKED] else ""
    return f"The job can work, as far as its settings show{rest}."

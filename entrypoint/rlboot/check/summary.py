"""One result from all that a trial has shown."""

from dataclasses import replace

from rlboot.check import diagnosis, reading, suppliers
from rlboot.check.trial import Trial
from rlboot.specs.events import Checked, History
from rlboot.specs.findings import NOT_CHECKED, PROBLEM, Finding, refusal
from rlboot.util.wording import count

_MISSING = ("missing-file", "missing-module")


def of(trial: Trial, history: History, trainers_named: int) -> Checked:
    """`trainers_named` is how many of the script's lines plainly start one."""
    if not (checks := history.checks):
        finding = diagnosis.of(trial)
        return Checked((*history.notes, finding), is_checked=finding.kind == PROBLEM)
    findings = {finding.message: finding for finding in (*diagnosis.missing_commands(trial), *history.notes)}
    supplier = suppliers.in_the_job(trial.job, trial.env) or suppliers.in_the_output(trial.output)
    for number, check in enumerate(checks, 1):
        for finding in check.findings:
            named = replace(finding, message=f"Trainer {number}: {finding.message}") if number > 1 else finding
            findings.setdefault(finding.message, _unless_supplied(named, supplier))
        supplier = supplier or "an earlier trainer"
    found = tuple(findings.values())
    if refusal(found):
        return Checked(found)
    is_cut_short = trial.exit_code != 0
    has_more = trainers_named > len(checks) or (is_cut_short and reading.has_a_loop(trial.job))
    if is_cut_short and (has_more or trial.ending != "was stopped there" or len(checks) > 1):
        error = f" Its error was: {said}" if trial.exit_code and (said := diagnosis.last_error(trial)) else ""
        message = f"After {count(len(checks), 'trainer')}, the script {trial.ending}. The rest was not seen.{error}"
        found += (Finding(NOT_CHECKED, message, "No trainer runs under `check`, so none leaves a checkpoint."),)
    elif has_more:
        found += (Finding(NOT_CHECKED, f"{trainers_named} lines start a trainer, and only {len(checks)} ran."),)
    return Checked(found, is_checked=all(check.is_checked for check in checks) and not (has_more and is_cut_short))


def _unless_supplied(finding: Finding, supplier: str | None) -> Finding:
    if finding.kind == PROBLEM and finding.cause in _MISSING and supplier:
        return replace(finding, kind=NOT_CHECKED, fix=f"In the real job, {supplier} may supply it.")
    return finding

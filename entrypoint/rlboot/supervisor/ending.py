"""What the trainer's own events say of how a job ended. A script's exit code says little: `| tee` turns any into 0."""

from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.events import History
from rlboot.specs.findings import NOT_REHEARSED, refusal
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.system.processes import describe_exit

_NEVER_REHEARSED = ("GPU memory", "kernels", "NCCL", "the rollout engine")
_NOT_FOLLOWED = "Start it with a recipe, a Hydra main on verl's settings, or `torchrun -m trl.scripts.grpo`."


@dataclass(frozen=True)
class Failure:
    """An exit code that the job's output may explain."""

    subject: str
    exit_code: int


def of(history: History, failure: Failure | None) -> Verdict | Failure | None:
    """None is a success. Of several trainers the last decides, since a script may try one again."""
    if history.checked and (refused := refusal(history.checked.findings)):
        return refused
    if (no_model := history.no_model) and no_model.was_due:
        message = f"The trainer finished, but no model was exported: {no_model.reason}."
        return Outcome.NOT_EXPORTED.because(message, no_model.fix, evidence=no_model.evidence)
    if failure:
        return failure
    if history.last_started in history.running:
        message = "The script exited with code 0, but its trainer was killed before it finished: no model was exported."
        return Outcome.NOT_EXPORTED.because(
            message, "Check whether the script killed it, or the node ran out of memory."
        )
    deciding = [*history.exits[-1:], *[each for each in history.exits if each.surely_trains][-1:]]
    if exit_code := next((each.exit_code for each in deciding if each.exit_code), 0):
        return Failure("The script exited with code 0, but its trainer", exit_code)
    return None


def with_the_model(success: Verdict, history: History, last_step: int, settings: Settings) -> Verdict:
    """For a job that has trained."""
    if failed := [each.exit_code for each in history.exits if each.exit_code]:
        success = success.plus(f"An earlier trainer in it {describe_exit(failed[-1])}.")
    elif history.running:
        success = success.plus("An earlier trainer in it was killed.")
    if model := history.model:
        adapter = ", with what was learned in lora_adapter/" if Path(model.folder, "lora_adapter").exists() else ""
        if model.step is None or model.step >= last_step:
            return success.plus(f"Its model is in {model.folder}{adapter}.")
        return success.plus(
            f"Its model is in {model.folder}{adapter}, but is that of step {model.step}, and not {last_step}.",
            "verl skips its last save when trainer.total_epochs run out before total_training_steps.",
        )
    if history.no_model:
        return success.plus(f"No model was exported: {history.no_model.reason}.", history.no_model.fix)
    if any(settings.model_dir.glob("*")):  # the job has put one there itself
        return success
    if history.checked or "launcher" in settings.skip:
        return success.plus("No model was exported.")
    return success.plus(
        "No model was exported: rlboot cannot follow a trainer that is started this way.", _NOT_FOLLOWED
    )


def with_what_is_unproven(success: Verdict, history: History) -> Verdict:
    """For a rehearsal."""
    own = (each.message for check in history.checks for each in check.findings if each.kind == NOT_REHEARSED)
    *others, last = dict.fromkeys([*_NEVER_REHEARSED, *own])
    return success.plus(f"As a rehearsal, it proves nothing of {', '.join(others)} or {last}.")


def with_what_survives(failure: Verdict, history: History) -> Verdict:
    if history.halted and history.halted.error:
        failure = failure.plus(f"The trainer could not save: {history.halted.error}.")
    if saved := history.saved:
        fix = "Resuming needs every node's part of that folder." if failure.cause == "node-lost" else ""
        return failure.plus(f"The last complete checkpoint is step {saved.step}, in {saved.folder}.", fix)
    has_trained = history.checked and history.checked.reports_saves and failure.outcome != Outcome.REFUSED.label
    return failure.plus("No checkpoint was saved.") if has_trained and not history.model else failure

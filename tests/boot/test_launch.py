import pytest
from rlboot.specs.launch import Launch

from rlboot.specs.findings import Finding
from rlboot.specs.verdict import Outcome, Verdict

FINISHED, FAILED = Verdict("succeeded", 0, "The job finished."), Verdict("failed", 3, "The job failed.")
BROKEN = Outcome.NOT_EXPORTED.because("No model.")


@pytest.mark.parametrize(
    ("launch", "jobs_own", "code", "words"),
    [
        (Launch((Finding("problem", "Too large.", check="batches"),)), FINISHED, 65, "RLBOOT_SKIP=batches"),
        (Launch(exit_code=0, export_failure=BROKEN), FINISHED, 74, "No model."),
        (Launch((Finding("warning", "Odd."),), exit_code=0, model="/m", model_step=9), FINISHED, 0, "model is in /m."),
        (Launch(exit_code=0, model="/m", model_step=5), FINISHED, 0, "that of step 5, and not 9"),
        (Launch(exit_code=0, model="/m"), FAILED, 3, "The job failed."),
        (Launch(exit_code=1), FINISHED, 0, "its trainer exited with code 1"),
    ],
)
def test_the_verdict_takes_in_what_a_script_can_hide(tmp_path, launch, jobs_own, code, words):
    launch.write(tmp_path / "launch.json")
    verdict = Launch.read(tmp_path / "launch.json").amend(jobs_own, last_step=9)
    assert (verdict.exit_code, words in verdict.sentence) == (code, True)

"""The plan for a launch that rlboot could not prepare."""

import pytest

from rltrain.verl.planner import VerlPlanner

pytestmark = pytest.mark.usefixtures("nodes")


def unprepared(arguments, program="verl.trainer.main_ppo"):
    planner = VerlPlanner()
    with pytest.raises(ValueError, match="does not follow"):
        planner.plan(program, ["--unknown"])
    return planner.as_written(arguments, "ValueError: it broke")


def test_the_trainer_runs_with_its_own_arguments_and_a_warning():
    planned = unprepared(["a=1"])
    assert planned.arguments == ["a=1"]
    assert [finding.kind for finding in planned.findings] == ["warning"]
    assert "it broke" in planned.export.reason
    assert not planned.is_checked
    assert not planned.reports_saves


@pytest.mark.parametrize(
    ("words", "is_due"),
    [
        ("", True),
        ("trainer.save_freq=20", True),
        ("trainer.save_freq=-1 ++trainer.save_freq=5", True),
        ("trainer.save_freq=20 ++trainer.save_freq=-1", False),
        ("trainer.save_freq=0", False),
        ("trainer.val_only=True", False),
        ("--multirun", False),
        ("-m", False),
    ],
)
def test_a_model_is_due_unless_the_arguments_say_otherwise(words, is_due):
    assert unprepared(words.split()).export.was_due == is_due


def test_no_model_is_due_if_the_export_is_skipped(monkeypatch):
    monkeypatch.setenv("RLBOOT_SKIP", "export")
    assert not unprepared([]).export.was_due


def test_no_model_is_due_from_another_verl(another_verl):
    assert not unprepared([], f"{another_verl.folder}/trainer/main_ppo.py").export.was_due


def test_under_check_the_job_is_not_checked(monkeypatch):
    monkeypatch.setenv("RLBOOT_CHECK", "1")
    assert [finding.kind for finding in VerlPlanner().as_written([], "it broke").findings] == ["not checked"]

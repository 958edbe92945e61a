"""From a trainer's events to the verdict."""

import json

import pytest

from rlboot.specs import events
from rlboot.specs.events import Checked, Exited, Exported, History, NotExported, Saved, Started
from rlboot.specs.findings import Finding
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.supervisor import ending
from rlboot.supervisor.ending import Failure
from support.nodes import Nodes
from support.programs import write_program

FINISHED, FAILED = Verdict("succeeded", 0, "The job finished."), Verdict("failed", 3, "The job failed.")
REFUSED = Checked((Finding("problem", "Too large.", check="batches"),))


def trained(*meanwhile, code=0, pid=1):
    return [Started(pid), Checked(), *meanwhile, Exited(pid, code, 0.0)]


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv(events.VARIABLE, str(tmp_path / "events.jsonl"))

    def history(*happened):
        for event in happened:
            events.emit(event)
        return History(tmp_path / "events.jsonl").refresh()

    return history


@pytest.mark.parametrize(
    ("happened", "exit_code"),
    [
        (trained(REFUSED, code=65), 65),
        (trained(NotExported("the merger broke", was_due=True), code=74), 74),
        ([*trained(NotExported("the merger broke", was_due=True)), *trained(NotExported("saving is off"))], 74),
        (trained(code=1), 1),
        ([Started(1), Checked()], 74),
    ],
    ids=["refused", "export", "export, and then a stage that saves nothing", "crash", "killed launcher"],
)
def test_a_script_that_exits_0_cannot_hide_its_trainers_failure(history, happened, exit_code):
    assert ending.of(history(*happened), None).exit_code == exit_code


def test_a_trainer_that_is_tried_again_may_succeed_and_the_verdict_mentions_both(history):
    happened = history(*trained(code=1), *trained(Exported("/m", 9), pid=2))
    assert ending.of(happened, None) is None
    assert (
        "An earlier trainer in it exited with code 1"
        in ending.with_the_model(FINISHED, happened, 9, Settings()).message
    )


def test_so_may_one_whose_first_launcher_was_killed(history):
    assert ending.of(history(Started(1), *trained(Exported("/m", 9), pid=2)), None) is None


def test_a_scripts_own_failure_stands(history):
    assert ending.of(history(*trained(Exported("/m"))), Failure("The job", 3)).exit_code == 3


@pytest.mark.parametrize(
    ("happened", "words"),
    [
        (trained(Exported("/m", 9)), "Its model is in /m."),
        (trained(Exported("/m", 5)), "that of step 5, and not 9"),
        (trained(NotExported("saving is off")), "No model was exported: saving is off."),
        ([], "No model was exported: rlboot cannot follow"),
    ],
)
def test_a_success_says_what_became_of_the_model(history, tmp_path, happened, words):
    settings = Settings(model_dir=tmp_path / "model")
    assert words in ending.with_the_model(FINISHED, history(*happened), 9, settings).message


@pytest.mark.parametrize(
    ("happened", "remark"),
    [
        ([Saved(2, "/c/2"), Saved(4, "/c/4")], " The last complete checkpoint is step 4, in /c/4."),
        ([Checked(reports_saves=True)], " No checkpoint was saved."),
        ([Checked(reports_saves=False)], ""),
    ],
)
def test_a_failure_says_which_step_survives_if_that_is_known(history, happened, remark):
    assert ending.with_what_survives(FAILED, history(*happened)).message == FAILED.message + remark


def test_the_file_is_versioned_and_a_reader_skips_what_it_does_not_know(history):
    happened = history(Saved(2, "/c/2"))
    assert json.loads(happened.path.read_text()) == {"version": 1, "event": "saved", "step": 2, "folder": "/c/2"}
    with happened.path.open("a") as file:
        file.write('[]\n{"version": 1, "event": "new"}\n{"version": 2, "event": "saved", "step": 3, "folder": ""}\n')
        file.write('{"version": 1, "event": "saved", "step": 4,')
        file.flush()
        assert happened.refresh().saved.step == 2
        file.write(' "folder": "", "new": 1}\n')
    assert happened.refresh().saved.step == 4


@pytest.fixture
def launched(tmp_path):
    """The real launcher, on a program that stands in for torchrun and TRL."""
    write_program(tmp_path / "trl-1.20.0.dist-info/METADATA", "Name: trl\nVersion: 1.20.0\n")
    with Nodes(tmp_path) as nodes:

        def launched(trainer, flags="", after="| tee log", **env):
            (tmp_path / "torchrun").write_text(f"import os, pathlib, time\n{trainer}")
            launch = "python3 -m rltrain.launcher trl 1 torchrun -m trl.scripts.grpo"
            return nodes.start(f"{launch} {flags} {after}", **env).report

        yield launched


SAVES = "os.mkdir('model'); pathlib.Path('model/config.json').touch()"


@pytest.mark.parametrize("after", ["| tee log", "> log 2>&1 &"])
@pytest.mark.parametrize(
    ("trainer", "flags", "exit_code"),
    [
        (SAVES, "", 0),
        ("exit(9)", "", 9),
        ("pass", "", Outcome.NOT_EXPORTED.exit_code),
        (SAVES, "--num_generations=1", Outcome.REFUSED.exit_code),
        (SAVES, "--output_dir=/proc/model", Outcome.REFUSED.exit_code),
    ],
    ids=["model", "crash", "no model", "bad flags", "no folder for the model"],
)
def test_the_launcher_reports_from_behind_a_pipe_and_from_the_background(launched, trainer, flags, exit_code, after):
    assert launched(trainer, flags, after)["exit_code"] == exit_code


def test_a_launcher_that_is_killed_takes_its_trainer_with_it_and_fails_the_job(launched):
    report = launched("os.kill(os.getppid(), 9); time.sleep(999)")
    assert report["exit_code"] == 74
    assert "no model was exported" in report["message"]


def test_a_trainer_that_loads_another_model_than_a_guessed_server_is_refused(launched):
    served = {"RLBOOT_VLLM_URL": "http://127.0.0.1:1", "RLBOOT_VLLM_MODEL": "org/small"}
    assert launched(SAVES, "--model_name_or_path=org/big", **served)["exit_code"] == 65

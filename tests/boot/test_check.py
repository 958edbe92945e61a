"""How `check` follows real scripts. Their trainer is a program that only reports what its argument says."""

import os
import sys
from pathlib import Path

import pytest

from rlboot.check import reading, summary, trial
from rlboot.specs import check, events
from rlboot.trainers.trl import Trl
from rlboot.trainers.verl import Verl
from support.programs import write_program

TRAINER = f"""#!{sys.executable}
import sys
from rlboot.specs import events, findings
found = {{"bad": findings.problem("63 does not divide.", ""), "lacks": findings.problem("No x.", "", "missing-file")}}
events.emit(events.Checked(tuple(found[word] for word in sys.argv[1:])))
"""


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trial, "_IDLE_SECONDS", 1)
    write_program(tmp_path / "bin/train", TRAINER)

    def checked(script, shell="bash", **env):
        write_program(tmp_path / "job.sh", script)
        job, history = [shell, "job.sh"], events.History(tmp_path / "events.jsonl")
        env = {events.VARIABLE: str(history.path), check.SANDBOX: "1", **env}
        env["PATH"] = f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.defpath}"
        tried = trial.run(job, env, history)
        return summary.of(tried, history, script.count("train"))

    return checked


def said(result, kind):
    return "\n".join(str(finding) for finding in result.findings if finding.kind == kind)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("set -e\nconda activate verl\ntrain", "line 2: conda: command not found\n    Take out the `conda` lines"),
        ("srun ray start --block &\nwait", "Take out the lines with srun"),
        ("echo \\\n a\npython -m absent_main a=1", "at job.sh:3: "),
        ("python -m absent.main 2>&1 | tee log", "No module named 'absent'"),
        ("python -c 'import absent'", "ModuleNotFoundError: No module named 'absent'"),
        ("python -c 'from os import absent'", "cannot import name 'absent'"),
        ("python absent.py", "can't open file"),
        ("set -e; source absent.sh; train", "absent.sh: No such file"),
        ("set -e; cd absent; train", "cd: absent"),
        ("set -e; pip install --help; conda activate verl", "Take out the `conda` lines"),
        ("true || pip list\npython -m absent", "No module named absent"),
        ("srun python main.py; echo finished", "Take out the lines with srun"),
        ("echo python: No module named verl.trainer.gone; echo finished", "has no such module"),
        ("set -e; python -c 'import time; time.sleep(1); import absent' > log 2>&1", "No module named 'absent'"),
        ("true | tee logs/absent; python -m absent", "No module named absent"),
        ("if true; then", "syntax error"),
        ("echo \"Could not override 'a.b'.\nKey 'b' is not in struct\"; exit 1", "Could not override 'a.b'"),
    ],
)
def test_what_ends_the_real_job_too_is_refused_in_its_own_words(checked, script, words):
    assert words in said(checked(script), "problem")


def test_so_is_a_missing_command_under_sh(checked):
    assert "conda: not found" in said(checked("conda activate verl", shell="sh"), "problem")


@pytest.mark.parametrize(
    ("script", "env", "words"),
    [
        ("set -e; nvidia-smi; train", {}, "nvidia-smi"),
        ("set -e; source /shared/conda.sh; train", {}, "a mount may supply"),
        ("source /shared/conda.sh\nconda activate verl", {}, "a mount at /shared/conda.sh"),
        ("cp /shared/tool bin\ntool", {}, "an earlier line"),
        ("export PATH=/shared/bin:$PATH\nmytool", {}, "a mount at /shared/bin"),
        ("ROOT=${ROOT:-/shared}; export PYTHONPATH=$ROOT/code:$PYTHONPATH\npython -m mine", {}, "at /shared/code"),
        ("[ -f /shared/env.sh ] && source /shared/env.sh\npython -m mine", {}, "a mount at /shared/env.sh"),
        ("python -c 'import sys; sys.path.append(\"/shared\"); import mine'", {}, "a mount at /shared"),
        ("conda activate verl\n[ -d /shared ] || exit 1", {}, "exited with code 1"),
        ("export PYTHONPATH=/shared/${BRANCH:-main}\npython -m mine", {}, "a mount at /shared/"),
        ("cd $(ls -d /shared/*); python mine.py", {}, "an earlier line"),
        ("srun hostname || true; echo finished", {}, "exited with code 0"),
        ("python -c 'import time; time.sleep(1); import fast' 2> log; sleep 0.1; echo no data; exit 1", {}, "code 1"),
        ("source .env\n: ${TOKEN:?}", {}, "exited with code 1"),
        ("true || pip install mine\npython -m mine", {}, "`pip` at job.sh:1"),
        ("python -m mine", {"RLBOOT_SETUP": "pip install mine"}, "RLBOOT_SETUP may supply"),
        ("python -c 'raise ImportError(\"libcuda.so.1: cannot open\")'", {}, "libcuda"),
        ("python -c 'import optional' || true; echo finished", {}, "exited with code 0"),
        ("python -c 'raise KeyError(\"JUDGE\")'; echo tidying; exit 1", {}, "Its error was: KeyError: 'JUDGE'"),
    ],
)
def test_what_the_real_job_may_get_past_is_not_checked(checked, script, env, words):
    result = checked(script, **env)
    assert not result.is_checked
    assert words in said(result, "not checked")
    assert "can work" not in check.describe(result, as_json=False)
    assert check.exit_code(result) == 0
    assert check.exit_code(result, is_strict=True) == 65


def test_a_missing_command_that_does_not_end_the_script_is_a_warning(checked):
    result = checked("conda activate verl\ntrain")
    assert [finding.kind for finding in result.findings] == ["warning"]
    assert result.is_checked


def test_a_later_trainer_is_checked_too(checked):
    assert "Trainer 2: 63" in said(checked("train\ntrain bad"), "problem")


def test_a_later_trainer_may_read_what_an_earlier_one_writes(checked):
    assert "an earlier trainer may supply" in said(checked("train\ntrain lacks"), "not checked")


@pytest.mark.parametrize("between", ["ls checkpoint", "sleep 999"])
def test_a_trainer_that_was_not_reached_leaves_the_job_not_checked(checked, between):
    result = checked(f"set -e\ntrain\n{between}\ntrain bad")
    assert "The rest was not seen" in said(result, "not checked")
    assert not result.is_checked


def test_a_line_that_fails_after_the_only_trainer_refuses_nothing(checked):
    result = checked("train\npython -m absent")
    assert "No module named absent" in said(result, "not checked")
    assert result.is_checked


def test_a_trainer_left_in_the_background_is_checked(checked):
    assert "63" in said(checked("nohup train bad > log 2>&1 &"), "problem")


def test_a_secret_in_a_trace_is_never_quoted(checked):
    assert "hunter2" not in check.describe(checked("set -ex; KEY=hunter2; test -z $KEY"), as_json=True)


@pytest.mark.parametrize(
    ("script", "env"),
    [
        ("", {"JUDGE": "hunter2-hunter2"}),
        ("export JUDGE_KEY=hunter2", {}),
        ("export JUDGE_KEY=${JUDGE_KEY}", {"JUDGE_KEY": "/hunter2"}),
    ],
)
def test_nor_is_one_in_an_error(checked, script, env):
    result = checked(f'{script}\necho "ValueError: bad key $JUDGE$JUDGE_KEY"; exit 1', **env)
    assert "ValueError: bad key $JUDGE" in said(result, "not checked")


def test_a_loop_that_fails_after_its_first_trainer_leaves_the_job_not_checked(checked):
    assert not checked("set -e; for seed in 1 2; do train; ls checkpoint; done").is_checked


@pytest.mark.parametrize(
    ("second", "lines"), [("python -m mine", 2), ("python -m verl.model_merger merge", 1), ("grpo.sh --cfg job", 1)]
)
def test_a_main_of_ones_own_counts_among_a_scripts_trainers(tmp_path, monkeypatch, second, lines):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("run_ppo(config)")
    (tmp_path / "job.sh").write_text(f"python -m verl.trainer.main_ppo\n{second}")
    assert reading.trainer_lines(Verl(), ["bash", "job.sh"]) == lines


@pytest.mark.parametrize("message", ["echo", "die 64", "printf %s"])
def test_a_message_that_quotes_a_trainer_starts_none(tmp_path, message):
    start = "torchrun -m trl.scripts.grpo"
    (tmp_path / "job.sh").write_text(f'{message} "Try {start}"\n{start}\nbash -c "{start}"')
    assert reading.trainer_lines(Trl(), ["bash", str(tmp_path / "job.sh")]) == 2

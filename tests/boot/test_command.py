import pytest

from rlboot.specs.settings import Settings
from rlboot.system.command import resolve
from rlboot.trainers.trl import Trl
from support.programs import run

SHELL = 'set -eu\nwords=(ran "$@")\necho "${words[*]} beside $(cat "$(dirname "$0")/neighbour")"\n'
PYTHON = 'import sys\nprint("ran", *sys.argv[1:], "beside", open(sys.path[0] + "/neighbour").read())\n'


@pytest.fixture(autouse=True)
def in_a_folder_of_code(tmp_path, monkeypatch):
    (tmp_path / "neighbour").write_text("it")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("my train.sh", SHELL),
        ("train", SHELL),
        ("train.sh", "#!/usr/bin/env bash\n" + SHELL),
        ("TRAIN.PY", PYTHON),
        ("job", "#!/usr/bin/env python3\n" + PYTHON),
    ],
)
def test_train_script_runs_without_a_run_bit_however_it_was_saved(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    done = run(*resolve(["train", "a=1"], {"TRAIN_SCRIPT": f" {name}\r\n"}))
    assert done.stdout == "ran a=1 beside it\n"
    assert done.stderr == ""


def test_train_script_may_carry_arguments(tmp_path):
    (tmp_path / "go.sh").write_text(SHELL)
    assert run(*resolve([], {"TRAIN_SCRIPT": "go.sh 'a b' $HOME"})).stdout == "ran a b $HOME beside it\n"


@pytest.mark.parametrize("options", [[], ["-euo", "pipefail"]])
def test_a_windows_script_handed_to_bash_runs_too(tmp_path, options):
    (tmp_path / "go.sh").write_text(SHELL, newline="\r\n")
    assert run(*resolve(["bash", *options, "go.sh"], {})).stdout == "ran beside it\n"


def test_a_command_beats_train_script_and_its_words_stay_words():
    assert run(*resolve(["printf", "%s|", "a b", "$HOME", ""], {"TRAIN_SCRIPT": "other"})).stdout == "a b|$HOME||"


def test_a_long_inline_script_is_not_taken_for_a_file():
    assert run(*resolve(["bash", "-c", "echo " + "x" * 5000], {})).stdout == "x" * 5000 + "\n"


@pytest.mark.parametrize("before", [[], ["env", "A=1"], ["/usr/bin/env", "-S", "A=1"]])
def test_a_python_script_gets_torchrun_from_behind_env(before):
    assert Trl().on_each_node([*before, "python3", "train.py"])[0] == "torchrun"


@pytest.mark.parametrize(
    "command",
    [
        ["env", "-u", "A", "MODEL=org/big", "trl-grpo.sh"],
        ["bash", "-c", "MODEL=org/big trl-grpo.sh"],
        ["bash", "-euo", "pipefail", "-x", "mine.sh"],
    ],
)
def test_the_server_gets_the_model_that_the_command_gives_the_trainer(tmp_path, command):
    (tmp_path / "mine.sh").write_text("env MODEL=org/big trl-grpo.sh")
    assert Trl().served_model(command, {"MODEL": "org/small"}, Settings()) == "org/big"

import pytest

from rlboot.specs.settings import Settings
from rlboot.specs.verdict import UsageError
from rlboot.system.command import resolve
from rlboot.trainers.trl import Trl
from support.programs import rlboot, run

ON_TORCHRUN = {"RLBOOT_RUNTIME": "torchrun", "PATH": "/usr/bin:/bin"}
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


CONTINUED = '#!/bin/bash\nprintf "%s|" a \\\r\n  b\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("start", ["go.sh", "bash -e go.sh", "env A=1 bash -x go.sh", "nice -n 5 env ./go.sh"])
def test_one_pasted_windows_line_loses_no_argument(tmp_path, start, encoding):
    (tmp_path / "go.sh").write_bytes(CONTINUED.encode(encoding))
    assert run(*resolve(start.split(), {})).stdout == "a|b|"


def test_an_archive_in_a_script_keeps_its_bytes(tmp_path):
    (tmp_path / "install.sh").write_bytes(b"#!/bin/sh\nexit\n\0\1\r\n")
    assert resolve(["sh", "install.sh"], {}) == ["sh", "install.sh"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "call", ["bash jobs/in.sh", '. "$(dirname "$0")/in.sh"', "cd jobs; ./in.sh", "source $HERE/in.sh"]
)
def test_a_called_script_that_would_lose_arguments_is_refused(tmp_path, call, encoding):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/go.sh").write_text(call)
    (tmp_path / "jobs/in.sh").write_bytes(CONTINUED.encode(encoding))
    with pytest.raises(UsageError, match=r"dos2unix jobs/in\.sh"):
        resolve(["bash", "jobs/go.sh"], {})


def test_any_other_called_windows_script_gets_a_warning(tmp_path):
    (tmp_path / "vars").write_bytes(b"N=2\r\n")
    assert "the job calls vars, which has Windows" in rlboot("bash", "-c", ". ./vars", env=ON_TORCHRUN).stderr


@pytest.mark.parametrize(
    "rest", [" && b", "&&b", "; b", " x=1; b", " x=1&&b", " | tee", " 2>log", " &", " x=$(b)", "\nbash b"]
)
def test_shell_syntax_in_train_script_is_refused(rest):
    with pytest.raises(UsageError, match="bash -c"):
        resolve([], {"TRAIN_SCRIPT": f"echo a{rest}"})


@pytest.mark.parametrize(
    "rest", ["'a && b'", '"a;b"', r"\;", "stop=<eos>", "url=http://h?a=1&b=2", "\n x=1", "\\\n x=1"]
)
def test_what_only_looks_like_shell_syntax_is_one_argument(rest):
    assert len(resolve([], {"TRAIN_SCRIPT": f"echo {rest}"})) == 2


@pytest.mark.parametrize("conversion", ["dos2unix *.sh", r"sed -i 's/\r$//' in.sh"])
def test_a_job_that_converts_its_own_scripts_is_not_refused(tmp_path, conversion):
    (tmp_path / "in.sh").write_bytes(CONTINUED.encode())
    job = ["bash", "-c", f"{conversion}; bash in.sh"]
    assert resolve(job, {}) == job

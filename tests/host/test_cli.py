import json
import pkgutil
import shutil
import sys

import click
import pytest

from rlbake import cli as cli_package
from rlbake.cli import cli
from support import guides
from support.programs import ROOT, rlbake, rlboot, run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["build", "cdua"], "Did you mean cuda?"),
        (["build", "--src", "/nowhere"], "/nowhere is not a folder"),
        (["build", "--pip", "--index-url=x"], "not a requirement"),
        (["build", "--pip", "a b"], "its own flag"),
        (["build", "--pip", "x @ git+https://me:hunter2@example.invalid/x"], "~/.netrc"),
        (["build", "--pip", "https://example.invalid/x.whl?token=hunter2"], "a query"),
        (["build", "--src", ""], "not a folder"),
        (["run", "slim", "-v", "~nobody-here/x:/x"], "does not exist"),
        (["build", "--tag", "Upper/Case"], "lower case"),
        (["build", "--base", "Upper/Case"], "lower case"),
        (["build", "--base", "a@b\nRUN x"], "not a digest"),
        (["build", "--model", "./nowhere"], "neither a folder nor a Hugging Face id"),
        (["build", "--model", "."], "needs a config.json"),
        (["build", "--dataset", "gsm9k"], "Give gsm8k, math"),
        (["build", "--verl", "nowhere"], "neither a folder nor a git repository"),
        (["build", "--verl", "."], "is not verl"),
        (["build", "--verl", "https://me:hunter2@example.invalid/verl@main"], "~/.netrc"),
        (["build", "--flash-attn", "torch-2-py3-none-any.whl"], "not name a wheel of flash-attn"),
        (["build", "--flash-attn", "flash_attn-2-py3-none-any.whl"], "is not a file"),
        (["build", "MI300", "--efa"], "--efa cannot be used with rocm"),
        (["adopt", "image"], "--tag"),
        (["smoke", "--tier", "tpu"], "'static', 'cpu', 'sim', 'gpu'"),
        (["build", "--pip", "a @ https://me:hunter2/x@example.invalid/a.whl"], "~/.netrc"),
        (["build", "--verl", "oauth2:hunter2@example.invalid/verl.git"], "~/.netrc"),
        (["build", "--pip", "requirements.txt"], "names a file"),
        (["build", "--pip", "requirements.in"], "names a file"),
        (["build", "--pip", "conftest.py"], "names a file"),
        (["build", "--pip", "a b https://example.invalid/a?sig=hunter2"], "its own flag"),
        (["build", "--model", "https://me:hunter2@example.invalid/m"], "https://****@example.invalid/m"),
        (["build", "--model", f"https://me:{'hunter2' * 50}@example.invalid/m"], "neither a folder"),
        (["build", "--dataset", "https://me:hunter2@example.invalid/d.csv"], "--dataset"),
        (["build", "slim", "HF_TOKEN=hunter2"], "extra argument (HF_TOKEN=****)"),
        (["run", "slim", "--nodes", "https://me:hunter2@example.invalid"], "--nodes"),
        (["run", "slim", "-e", "A=1", "-e", "hunter2"], "-e number 2"),
        (["run", "slim", "-e", "HF_TOKEN hunter2"], "-e number 1"),
        (["build", "--frobnicate"], "No such option"),
        (["run", "slim", "--nodes", "0"], "--nodes"),
        (["run", "slim", "-e", "=1"], "KEY=VALUE"),
        (["run", "slim", "-e", "NOT_SET_ANYWHERE"], "this shell has no"),
        (["run", "slim", "-e", "RLBOOT_RANK=1"], "Use --nodes"),
        (["run", "slim", "-v", "/nowhere:/data"], "does not exist"),
        (["run", "slim", "-v", "/tmp:data"], "absolute path"),
    ],
)
def test_bad_input_is_64_with_the_cause_and_no_traceback(arguments, words):
    done = rlbake(*arguments)
    assert done.returncode == 64
    assert done.stdout == ""
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(("spelling", "target"), [("H100", "cuda"), ("Mi300", "rocm")])
def test_a_dry_run_prints_the_dockerfile_and_needs_no_docker(spelling, target):
    done = rlbake("build", spelling, "--dry-run")
    assert done.returncode == 0
    assert done.stdout == (ROOT / "images" / target / "Dockerfile").read_text()


@pytest.mark.parametrize("command", [["build", "slim"], ["run", "slim"], ["doctor"]])
def test_a_missing_docker_is_said_plainly(command):
    done = rlbake(*command, env={"PATH": "/nowhere"})
    assert done.returncode == 1
    assert "Docker is not installed" in done.stdout + done.stderr


def test_targets_gives_the_locked_versions():
    listed = {target["name"]: target for target in json.loads(rlbake("targets", "--json").stdout)}
    assert f"torch=={listed['cuda']['versions']['torch']} " in (ROOT / "images/cuda/torch.lock").read_text()
    assert "torch" not in listed["slim"]["versions"]


def test_render_check_fails_on_drift_until_render_fixes_it(tmp_path):
    for folder in ("src", "images", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    in_the_copy = {"PYTHONPATH": str(tmp_path / "src")}
    with (tmp_path / "images/slim/Dockerfile").open("a") as dockerfile:
        dockerfile.write("RUN by-hand\n")
    drifted = rlbake("render", "--check", env=in_the_copy)
    assert drifted.returncode == 1
    assert "-RUN by-hand" in drifted.stderr
    assert rlbake("render", env=in_the_copy).returncode == 0
    assert rlbake("render", "--check", env=in_the_copy).returncode == 0


COMMANDS = cli.commands | {f"submit {name}": command for name, command in cli.commands["submit"].commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example(name):
    assert f"rlbake {name}" in COMMANDS[name].help.partition("Example:")[2]
    assert [
        option.name for option in COMMANDS[name].params if isinstance(option, click.Option) and not option.help
    ] == []


@pytest.mark.parametrize("subcommand", ["", "check", "discover", "explain", "info", "smoke"])
def test_every_help_of_rlboots_has_an_example(subcommand):
    assert f"rlboot {subcommand}" in rlboot(*subcommand.split(), "--help").stdout.partition("example")[2]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("su", "submit"),
        ("submit k", "kubernetes"),
        ("build ro", "rocm rocm-sglang"),
        ("run h", "h100"),
        ("build --fl", "--flash-attn"),
        ("smoke cuda --tier g", "gpu"),
        ("check cuda --instance ml.p5.", "ml.p5.4xlarge ml.p5.48xlarge"),
    ],
)
def test_tab_completes_in_bash(typed, offered, tmp_path):
    press_tab = f"COMP_WORDS=(rlbake {typed}); COMP_CWORD={len(typed.split())}; _rlbake_completion rlbake"
    done = guides.follow(f'eval "$(rlbake completion bash)"; {press_tab}; echo "${{COMPREPLY[*]}}"', tmp_path)
    assert done.stdout == f"{offered}\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Pass --gpus or --instance"),
        (["--instance=p5.48xlarg"], "p5.48xlarge?"),
        (["--gpus=4", "--instance=p5.48xlarge"], "has 8"),
    ],
)
def test_check_needs_one_size_for_a_node(flags, words):
    done = rlbake("check", "cuda", *flags, "--", "grpo.sh")
    assert done.returncode == 64
    assert words in done.stderr


@pytest.mark.parametrize(
    ("package", "group", "helpers"),
    [(cli_package, cli, {"config", "following", "values"}), (cli_package.submit, cli.commands["submit"], {"shared"})],
)
def test_every_command_module_is_listed(package, group, helpers):
    assert {module.name for module in pkgutil.iter_modules(package.__path__)} - helpers == set(group.commands)


def test_version():
    assert rlbake("--version").stdout.startswith("rlbake, version ")


@pytest.mark.parametrize(("flags", "env"), [(["--traceback"], {}), ([], {"RLBAKE_TRACEBACK": "1"})])
@pytest.mark.parametrize("mistake", ["cdua", "--frobnicate"])
def test_the_traceback_is_shown_on_request_with_the_same_exit_code(flags, env, mistake):
    done = rlbake(*flags, "build", mistake, env=env)
    assert done.returncode == 64
    assert "Traceback (most recent call last)" in done.stderr


def test_an_unexpected_exception_is_one_sentence_that_names_the_flag():
    broken = "import rlbake.cli, rlbake.doctor; rlbake.doctor.examine = lambda: {}['hunter2']; rlbake.cli.main()"
    done = run(sys.executable, "-c", broken, "doctor")
    assert done.returncode == 1
    assert done.stderr == (
        "rlbake: An unexpected KeyError occurred: run `rlbake --traceback COMMAND` to see the traceback.\n"
    )
    assert "KeyError: 'hunter2'" in run(sys.executable, "-c", broken, "--traceback", "doctor").stderr

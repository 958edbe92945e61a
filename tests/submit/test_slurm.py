"""The script by itself. containers/test_slurm.py runs it under a real Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given

from rlbake.container_flags import Volume
from rlbake.errors import BadInputError
from rlbake.schedulers.job import RLBOOT
from rlbake.schedulers.slurm import script as slurm
from support.jobs import IMAGE, commands, job, words
from support.programs import rlbake, run, write_program


def text_of(job, options):
    return slurm.script(job, options, slurm.directives(job, options))


def dry_run(*arguments):
    return rlbake("submit", "slurm", "--dry-run", "--out=/shared/run", *arguments).stdout


@pytest.mark.parametrize("runtime", slurm.RUNTIMES)
def test_the_script_passes_shellcheck_and_has_one_srun(runtime):
    flags = [f"--runtime={runtime}", "-e", "A=$b", "-e", "HF_TOKEN=x", "--partition=gpu", "--time-limit=1h30m"]
    script = dry_run(IMAGE, "--nodes=4", *flags, "--", "grpo.sh", "a=$(id) `id` “b” '\\'", "~/x", "%j\r\n")
    checked = run(shutil.which("shellcheck", path=Path(sys.executable).parent), "-", input=script)
    assert checked.returncode == 0, checked.stdout
    directives = {line.removeprefix("#SBATCH ") for line in script.splitlines()}
    assert {"--nodes=4", "--ntasks-per-node=1", "--time=90", "--signal=B:USR1@120", "--partition=gpu"} <= directives
    assert script.count("srun") == 1


def test_each_runtime_gets_the_image_in_its_own_form_and_the_vendors_gpus():
    assert IMAGE.replace(".com/", ".com#").replace("@", ":") in dry_run(IMAGE)
    assert f"docker://{IMAGE}" in dry_run(IMAGE, "--runtime=apptainer")
    from_a_file = dry_run("/images/grpo.sif", "--gpu-vendor=amd")
    assert "--rocm" in from_a_file
    assert "apptainer pull" not in from_a_file


@pytest.fixture(scope="module")
def srun(tmp_path_factory):
    return write_program(tmp_path_factory.mktemp("slurm") / "srun", '#!/bin/sh\nprintf "%s\\0" "$A" "$@"\n')


@given(command=commands, value=words)
def test_any_argument_reaches_srun_unchanged_or_is_refused_by_name(srun, command, value):
    if ":" in command:
        with pytest.raises(BadInputError, match=f"Argument {command.index(':') + 1} "):
            text_of(job(command), slurm.Options(srun.parent))
        return
    script = text_of(job(command, env={"A": value}), slurm.Options(srun.parent))
    assert "\r" not in script
    assert script.count("\n#SBATCH") == text_of(job(), slurm.Options(srun)).count("\n#SB")
    env = {"PATH": f"{srun.parent}:{os.defpath}"}
    arrived = subprocess.check_output(["bash"], input=script.encode(), env=env).decode().split("\0")[:-1]
    assert arrived[0] == value
    assert arrived[arrived.index(RLBOOT) + 1 :] == command


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("--comment=my first run", '--comment="my first run"'),
        ("--comment=Ann's run#3", '--comment="Ann\'s run\\#3"'),
        ('--comment="a b"', '--comment="a b"'),
        ("--qos=high --nice=5", "--qos=high --nice=5"),
        ("-p gpu", "-p gpu"),
    ],
)
def test_an_option_of_the_users_is_one_word_for_sbatch(given, written):
    assert f"#SBATCH {written}\n" in dry_run(IMAGE, f"--sbatch={given}")


def test_a_default_gives_way_to_an_option_that_it_clashes_with():
    assert "#SBATCH --gres=gpu:8\n" in dry_run(IMAGE)
    assert re.findall("--gres.*", dry_run(IMAGE, "--sbatch=--gres=lscratch:100")) == ["--gres=gpu:8,lscratch:100"]
    script = dry_run("/a.sif", "--gpus=0", "--sbatch=--gpus-per-node=h100:8", "--sbatch=--mem-per-gpu=100G")
    assert [word for word in ("--gres", "--mem=", "=void") if word in script] == []
    assert "--nv" in script


@pytest.fixture
def batch(tmp_path):
    """Run the script, with an srun that runs what is meant for the container."""
    write_program(
        tmp_path / "srun", '#!/bin/bash\nwhile [[ $1 != /bin/sh ]]; do shift; done\nexec "${@:1:4}" "${@:6}"\n'
    )
    write_program(tmp_path / "apptainer", '#!/bin/sh\necho pulled; touch "$3"\n')

    def batch(script, **env):
        return run("bash", input=script, env={"PATH": f"{tmp_path}:{os.defpath}", **env})

    return batch


def test_the_login_shells_variables_stay_only_if_they_mean_something_in_the_container(batch, tmp_path):
    options = slurm.Options(tmp_path, volumes=[Volume(tmp_path, Path("/data"), False)])
    script = text_of(job(["env"], env={"TORCH_HOME": "/mine"}), options)
    kept = {"HF_HOME": "/data/hub", "CXX": "sh -e", "TMPDIR": str(tmp_path)}
    seen = batch(script, **kept, RAY_ADDRESS="old:1", CC="/site/gcc", SSL_CERT_FILE="/site/ca.pem").stdout
    assert all(f"{name}={value}\n" in seen for name, value in {**kept, "TORCH_HOME": "/mine"}.items())
    assert [name for name in ("RAY_ADDRESS=", "CC=", "SSL_CERT_FILE=") if name in seen] == []


def test_an_image_is_converted_once_for_each_digest_and_the_jobs_code_comes_back(batch, tmp_path):
    scripts = [text_of(job(["sh", "-c", "exit 7"]), slurm.Options(tmp_path / name, "apptainer")) for name in "ab"]
    assert [(done.stdout, done.returncode) for done in map(batch, scripts)] == [("pulled\n", 7), ("", 7)]


@pytest.mark.parametrize(
    ("scontrol", "sacct", "log", "expected"),
    [
        ("JobState=PENDING Reason=Priority ExitCode=0:0", "", "", ("pending", None, "Priority")),
        ("JobState=NODE_FAIL ExitCode=0:0", "", "", ("failed", 70, "NODE_FAIL")),
        ("JobState=FAILED ExitCode=1:0", "", "pyxis: no such image", ("failed", 1, "no such image")),
        (
            "JobState=RUNNING ExitCode=0:0 Command=/theirs.sh",
            "",
            "rlboot: failed (exit 3): Mine.",
            ("failed", 3, "Mine"),
        ),
        ("", "CANCELLED by 5|0:0", "", ("stopped", 143, "CANCELLED")),
        ("", "", "rlboot: lost (exit 70, node-lost): Lost node 1.", ("failed", 70, "Lost node 1.")),
    ],
)
def test_status_comes_from_the_controller_or_accounting_or_the_log(tmp_path, scontrol, sacct, log, expected):
    write_program(
        tmp_path / "scontrol",
        f"#!/bin/sh\necho '{scontrol or 'Ignoring FastSchedule=1. Invalid job id'}'; exit {int(not scontrol)}",
    )
    write_program(tmp_path / "sacct", f"#!/bin/sh\necho '{sacct}'")
    (tmp_path / "slurm-7.log").write_text(log)
    found = json.loads(rlbake("status", f"slurm://7{tmp_path}", "--json", env={"PATH": str(tmp_path)}).stdout)
    assert (found["state"], found["exit_code"]) == expected[:2]
    assert expected[2] in found["reason"]


def test_a_forgotten_jobs_files_are_fetched_and_replace_nothing_until_all_have_come(tmp_path):
    write_program(tmp_path / "scontrol", "#!/bin/sh\necho 'Invalid job id'; exit 1")
    for name, text in {"job/model/new": "", "job/slurm-7.log": "hello\n", "out/model/old": "", "out/notes": ""}.items():
        write_program(tmp_path / name, text)

    def on(folder, command, *flags):
        return rlbake(command, f"slurm://7{tmp_path}/{folder}", *flags, env={"PATH": str(tmp_path)}, cwd=tmp_path)

    assert (on("job", "status").returncode, on("job", "logs").stdout) == (76, "hello\n")
    assert on("unmounted", "fetch", "--out=out").returncode == 76
    assert (tmp_path / "out/model/old").exists()
    assert on("job", "fetch", "--out=out").returncode == 0
    assert [path.name for path in tmp_path.glob("out/model/*")] == ["new"]
    assert [path.name for path in tmp_path.glob("out/earlier/*/*/*")] == ["old"]
    assert (tmp_path / "out/notes").exists()

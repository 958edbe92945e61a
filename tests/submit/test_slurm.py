"""The script by itself. containers/test_slurm.py runs it under a real Slurm."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given

from rlbake.errors import BadInputError
from rlbake.schedulers import slurm
from rlbake.schedulers.job import RLBOOT
from support.jobs import IMAGE, commands, job, words
from support.programs import rlbake, run, write_program


def dry_run(*arguments):
    return rlbake("submit", "slurm", "--dry-run", "--out=/shared/run", *arguments).stdout


@pytest.mark.parametrize("runtime", slurm.RUNTIMES)
def test_the_script_passes_shellcheck_and_has_one_srun(runtime):
    flags = [f"--runtime={runtime}", "-e", "A=$b", "-e", "HF_TOKEN=x", "--partition=gpu", "--time-limit=1h30m"]
    script = dry_run(IMAGE, "--nodes=4", *flags, "--", "grpo.sh", "a=$(id) `id` “b” '\\'", "~/x", "%j\r\n")
    checked = run(shutil.which("shellcheck", path=Path(sys.executable).parent), "-", input=script)
    assert checked.returncode == 0, checked.stdout
    directives = {line.removeprefix("#SBATCH ") for line in script.splitlines()}
    assert {"--nodes=4", "--ntasks-per-node=1", "--time=90", "--signal=TERM@120", "--partition=gpu"} <= directives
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
            slurm.script(job(command), slurm.Options(srun.parent))
        return
    script = slurm.script(job(command, env={"A": value}), slurm.Options(srun.parent))
    assert "\r" not in script
    assert script.count("\n#SBATCH") == slurm.script(job(), slurm.Options(srun)).count("\n#SB")
    env = {"PATH": f"{srun.parent}:{os.defpath}"}
    arrived = subprocess.check_output(["bash"], input=script.encode(), env=env).decode().split("\0")[:-1]
    assert arrived[0] == value
    assert arrived[arrived.index(RLBOOT) + 1 :] == command

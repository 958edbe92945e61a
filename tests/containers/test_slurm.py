"""`rlbake submit slurm` against two nodes of Debian's Slurm. Only the container runtime is a stand-in."""

import json
import os

import pytest

from support import stand_ins
from support.cluster import Cluster, docker
from support.jobs import IMAGE
from support.programs import eventually, rlbake, run, write_program

pytestmark = [pytest.mark.docker, pytest.mark.long]

SHOW = """
import json, os, ray, sys
ray.init()
with open("/opt/ml/model/seen.json", "w") as file:
    json.dump([len(ray.nodes()), os.environ["MINE"], sys.argv[1:]], file)
sys.exit(7)
"""
AWKWARD = ["a b", "'\"\\", "$(id) $HOME", "%j", "two\r\nlines", "#SBATCH -N9", "a=[1,'b']", "é🙂", "", "--nodes=9"]


@pytest.fixture(scope="module")
def shared(slim, tmp_path_factory):
    """A folder that the nodes share, with an sbatch in it that passes its call on to the first."""
    image, folder = stand_ins.slurm_node(slim, tmp_path_factory.mktemp("slurm")), tmp_path_factory.mktemp("shared")
    with Cluster(image, size=2) as cluster:
        for rank, host in enumerate(cluster.hosts):
            options = [f"--hostname={host}", f"--network-alias={host}", f"--volume={folder}:{folder}", "--init"]
            cluster.start_other(rank, *options, "--shm-size=1g", image)
        there = f"exec docker exec --env=RLBOOT_TOKEN --env=MINE {cluster.name(0)}"
        write_program(folder / "sbatch", f'#!/bin/sh\n{there} sbatch "$@"\n')
        eventually(lambda: run("docker", "exec", cluster.name(0), "sinfo", "-h", "-o%D %t").stdout == "2 idle\n")
        yield folder
        docker("exec", cluster.name(0), "chmod", "-R", "a+rwX", folder)


def submit(shared, name, *arguments):
    env = {"PATH": f"{shared}:{os.environ['PATH']}", "MINE": "hunter2"}
    flags = ["--nodes=2", "--gpus=0", "--wait", "--out", shared / name, "-e", "MINE"]
    done = rlbake("submit", "slurm", IMAGE, *flags, *arguments, env=env, timeout=400)
    print(done.stderr, log := "".join(path.read_text() for path in shared.glob(f"{name}/*.log")))
    assert "hunter2" not in (shared / name / "job.sbatch").read_text()
    assert "RLBOOT_TOKEN is not set" not in log
    return done.returncode, json.loads((shared / name / "report.json").read_text())


@pytest.mark.parametrize("runtime", ["pyxis", "apptainer"])
def test_the_job_gets_its_cluster_and_its_arguments_and_slurm_gets_its_code(shared, runtime):
    code, report = submit(shared, runtime, f"--runtime={runtime}", "--", "python", "-c", SHOW, *AWKWARD)
    assert code == 7
    assert report["platform"] == "slurm"
    assert report["nodes"] == 2
    nodes, secret, arguments = json.loads((shared / runtime / "model/seen.json").read_text())
    assert nodes == 2
    assert secret == "hunter2"
    assert arguments == AWKWARD


def test_the_job_is_told_ahead_of_the_time_limit(shared):
    saving = "trap 'sleep 3; echo saved >/opt/ml/checkpoints/last; exit' TERM; while :; do sleep 1; done"
    _code, report = submit(shared, "limit", "--time-limit=3m", "--", "bash", "-c", saving)
    assert report["outcome"] == "stopped"
    assert (shared / "limit/checkpoints/last").read_text() == "saved\n"
    assert "DUE TO TIME LIMIT" not in next(shared.glob("limit/*.log")).read_text()

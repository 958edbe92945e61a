"""`rlbake submit slurm` against two nodes of Debian's Slurm. Apptainer is real, and Pyxis a stand-in."""

import json

import pytest

from support import slurm
from support.jobs import IMAGE
from support.programs import rlbake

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
def cluster(slim, tmp_path_factory):
    with slurm.cluster(slim, tmp_path_factory.mktemp("slurm")) as started:
        yield started


def submit(cluster, name, *arguments, runtime="apptainer"):
    shared, env = cluster.shared, {**cluster.env, "MINE": "hunter2"}
    image = cluster.image if runtime == "apptainer" else IMAGE
    flags = ["--nodes=2", "--gpus=0", "--wait", "--out", shared / name, "-e", "MINE"]
    done = rlbake("submit", "slurm", image, *flags, *arguments, env=env, timeout=400)
    print(done.stderr, log := "".join(path.read_text() for path in shared.glob(f"{name}/*.log")))
    assert "hunter2" not in (shared / name / "job.sbatch").read_text()
    assert "RLBOOT_TOKEN is not set" not in log
    return done.returncode, json.loads((shared / name / "report.json").read_text())


@pytest.mark.parametrize("runtime", ["pyxis", "apptainer"])
def test_the_job_gets_its_cluster_and_its_arguments_and_slurm_gets_its_code(cluster, runtime):
    code, report = submit(cluster, runtime, "--", "python", "-c", SHOW, *AWKWARD, runtime=runtime)
    assert code == 7
    assert report["platform"] == "slurm"
    assert report["nodes"] == 2
    nodes, secret, arguments = json.loads((cluster.shared / runtime / "model/seen.json").read_text())
    assert nodes == 2
    assert secret == "hunter2"
    assert arguments == AWKWARD


def test_the_job_is_told_ahead_of_the_time_limit(cluster):
    saving = "trap 'sleep 3; echo saved >/opt/ml/checkpoints/last; exit' TERM; while :; do sleep 1; done"
    _code, report = submit(cluster, "limit", "--time-limit=3m", "--", "bash", "-c", saving)
    assert report["outcome"] == "stopped"
    assert (cluster.shared / "limit/checkpoints/last").read_text() == "saved\n"
    assert "DUE TO TIME LIMIT" not in next(cluster.shared.glob("limit/*.log")).read_text()

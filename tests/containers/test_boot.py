"""rlboot under plain `docker run`."""

import hashlib
import json
import os
import pty
import random
import subprocess

import pytest

from support.cluster import Cluster
from support.programs import write_program

pytestmark = pytest.mark.docker


def test_workers_first_with_only_sm_hosts_and_exit_7_is_everyones(slim):
    job = "import os, ray; ray.init(); print('nodes:', len(ray.nodes()), os.environ['RLBOOT_HEAD']); exit(7)"
    with Cluster(slim) as cluster:
        for rank in (2, 1):
            cluster.start(rank, "python", "-c", job)
        cluster.await_log(1, "looking for the head")
        cluster.start(0, "python", "-c", job)
        assert cluster.exit_codes() == [7, 7, 7]
        assert ["nodes: 3 algo-1" in cluster.log(rank).splitlines() for rank in range(3)] == [True, False, False]
        assert cluster.report(0) == cluster.report(1) == cluster.report(2)


def test_train_runs_a_bare_train_script_and_output_passes_unchanged(slim, tmp_path):
    noise = random.Random(0).randbytes(8_000_000)
    (tmp_path / "noise").write_bytes(noise)
    (tmp_path / "job.sh").write_text("cat noise\necho to stderr >&2\n", newline="\r\n")
    flags = ["--rm", "--network=none", f"--volume={tmp_path}:/opt/ml/code:ro", "--env=TRAIN_SCRIPT=job.sh"]
    done = subprocess.run(["docker", "run", *flags, slim, "train"], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(noise).digest()
    assert b"\nto stderr\n" in done.stderr


def test_a_bare_shell_on_a_terminal_is_just_a_shell(slim):
    terminal, inside = pty.openpty()
    os.write(terminal, b"exit $(( $$ + 40 ))\n")
    done = subprocess.run(["docker", "run", "--rm", "-it", "--network=none", slim, "bash"], stdin=inside, timeout=120)
    assert done.returncode == 41  # the shell itself was PID 1


def test_a_head_with_no_job_tells_its_workers(slim):
    with Cluster(slim) as cluster:
        for rank in range(3):
            cluster.start(rank, "typo.sh")
        assert cluster.exit_codes() == [64, 64, 64]
        assert "'typo.sh', which is not on PATH" in cluster.log(2)


@pytest.mark.long
def test_on_tractorun_the_head_is_asked_of_its_library(slim, tmp_path):
    """A stand-in for the library, whose real call needs a YTsaurus cluster."""
    write_program(tmp_path / "tractorun/backend/generic.py", "class GenericBackend: pass")
    toolbox = "import os\ndef prepare_and_get_toolbox(backend): os.environ['MASTER_ADDR'] = 'algo-1'"
    write_program(tmp_path / "tractorun/run.py", toolbox)
    with Cluster(slim, size=2) as cluster:
        for rank in range(2):
            config = {"mesh": {"node_count": 2, "process_per_node": 1}, "node_index": rank}
            (tmp_path / f"{rank}.json").write_text(json.dumps(json.dumps(config)))
            env = {"SM_HOSTS": "", "SM_CURRENT_HOST": "", "TRACTO_CONFIG": f"/job/{rank}.json", "PYTHONPATH": "/job"}
            cluster.start(rank, "printenv", "RLBOOT_HEAD", env=env, options=[f"--volume={tmp_path}:/job:ro"])
        assert cluster.exit_codes() == [0, 0]
        assert cluster.log(0).startswith("algo-1\n")


@pytest.mark.long
def test_rays_workers_see_what_setup_installed_where_torchrun_is_the_default(slim, tmp_path):
    (tmp_path / "image.json").write_text('{"trainer": "trl"}')
    setup = 'folder=$(python -m site --user-site); mkdir -p $folder; echo "RANK = $RLBOOT_RANK" >$folder/made.py'
    job = (
        "import ray; ray.init(); ask = ray.remote(lambda: __import__('made').RANK)\n"
        "places = [{f'node:{node[\"NodeManagerAddress\"]}': 0.01} for node in ray.nodes()]\n"
        "print('ranks:', sorted(ray.get([ask.options(resources=place).remote() for place in places])))"
    )
    options = ["--user=4242", f"--volume={tmp_path}/image.json:/opt/rlbake/image.json:ro"]  # a user with no HOME
    with Cluster(slim, size=2) as cluster:
        cluster.start_all("python", "-c", job, env={"RLBOOT_RUNTIME": "ray", "RLBOOT_SETUP": setup}, options=options)
        assert cluster.exit_codes() == [0, 0]
        assert "ranks: [0, 1]" in cluster.log(0)

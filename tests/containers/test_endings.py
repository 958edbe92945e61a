"""On real Ray: "succeeded" means that the work finished, a stop is always obeyed, and a job can be tried again."""

import json
import time

import pytest

from support.cluster import Cluster, docker
from support.programs import run

pytestmark = pytest.mark.docker
long = pytest.mark.long

DASHBOARD = {"RLBOOT_DASHBOARD": "127.0.0.1"}
WORK = """
import ray, signal, sys, time
ray.init()
for node in ray.nodes():
    ray.get(ray.remote(lambda: 0).options(num_cpus=0, resources={f"node:{node['NodeManagerAddress']}": 0.01}).remote())

def save(*_signal):
    for _ in range(8):
        time.sleep(1)
        print("saving", flush=True)
    print("saved with", sum(node["Alive"] for node in ray.nodes()), "nodes", flush=True)
    sys.exit()

signal.signal(signal.SIGTERM, save)
print("WORK running", flush=True)
time.sleep(float(sys.argv[1]))
print("WORK finished", flush=True)
sys.exit(int(sys.argv[2]))
"""
# Its first attempt leaves a process that holds its pipes, and then kills Ray.
TWICE = r"""
echo "ATTEMPT $RLBOOT_ATTEMPT $(ls /proc/1/fd | wc -l) $(grep -l stray /proc/[0-9]*/comm | wc -l) $RAY_AUTH_TOKEN" \
    "$RLBOOT_STACKS_FILE $(ls -d /tmp/rlboot-attempt-* | wc -l)"
python work.py 0 0
[ $RLBOOT_ATTEMPT = 2 ] && exit
cp /bin/sleep /tmp/stray; (trap '' TERM; setsid /tmp/stray 999 &)
kill -9 $(grep -lx raylet /proc/[0-9]*/comm | cut -d/ -f3); sleep 999
"""


@pytest.fixture
def cluster(slim, tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    with Cluster(slim, size=2) as cluster:
        mount = f"--volume={tmp_path}/work.py:/opt/ml/code/work.py:ro"
        cluster.script = lambda script, **env: cluster.start_all("bash", "-c", script, env=env, options=[mount])
        yield cluster


@pytest.mark.parametrize(
    ("script", "env"),
    [
        ("nohup python work.py 5 3 > train.log 2>&1 &", {}),
        ("ray job submit --no-wait --working-dir . -- python work.py 5 3", {}),
        pytest.param("nohup ray job submit -- python work.py 5 3 > log 2>&1 &", {}, marks=long),
        pytest.param("ray job submit -- python work.py 0 3 | tee log", DASHBOARD, marks=long),
    ],
)
def test_work_that_a_script_leaves_is_waited_for_and_its_code_is_everyones(cluster, script, env):
    cluster.script(script, **env)
    assert cluster.exit_codes() == [3, 3]
    assert "WORK finished" in cluster.log(0)
    assert "so it is ended" not in cluster.log(0)


@long
@pytest.mark.parametrize("trainer", ["python work.py 0 0", "nohup python work.py 0 0 &"])
def test_a_ray_driver_that_serves_a_trainer_holds_no_node(cluster, trainer):
    cluster.script(f"cp work.py server.py; python server.py 999 0 & sleep 1; {trainer}")
    assert cluster.exit_codes() == [0, 0]
    assert "which rlboot ended: python server.py." in cluster.report(1)["message"]
    assert "did nothing" not in cluster.report(1)["message"]


def test_a_stray_daemon_is_named_and_so_is_a_node_that_did_nothing(cluster):
    cluster.script("sleep 3600 & exit 0")
    assert cluster.exit_codes() == [0, 0]
    assert "which rlboot ended: sleep." in cluster.report(0)["message"]
    assert "did nothing: node 1 (algo-2)." in cluster.report(0)["message"]
    assert [each["id"] for each in cluster.report(0)["warnings"]] == ["idle-nodes"]


@long
@pytest.mark.parametrize("job", ["-- python work.py 999 0", "--no-wait -- bash -c 'python work.py 999 0 | tee log'"])
def test_a_trainer_under_ray_job_submit_gets_its_time_to_save(cluster, job):
    cluster.script(f"ray job submit {job}")
    cluster.await_log(0, "WORK running")
    docker("kill", "--signal=TERM", cluster.name(1))
    assert cluster.exit_codes() == [143, 143]
    assert "saved with 2 nodes" in cluster.log(0)


@pytest.mark.parametrize("delay", [0, 0.1, 0.3, 3])
def test_a_stop_at_any_moment_from_the_start_is_obeyed(slim, delay):
    node = docker("run", "--detach", "--network=none", slim, "sleep", "999")
    try:
        time.sleep(delay)
        docker("kill", "--signal=TERM", node)
        assert docker("wait", node) == "143"
    finally:
        docker("rm", "--force", node)


def test_a_second_attempt_on_the_same_nodes_inherits_no_process_pipe_or_variable(cluster):
    cluster.script(TWICE, RLBOOT_RESTARTS=1)
    assert cluster.exit_codes() == [0, 0]
    keys = ("number", "descriptors", "strays", "token", "file", "folders")
    lines = [line.split()[1:] for line in cluster.log(0).splitlines() if line.startswith("ATTEMPT")]
    first, second = (dict(zip(keys, line, strict=True)) for line in lines)
    assert second["number"] == "2"
    assert second["descriptors"] == first["descriptors"]
    assert second["strays"] == "0"
    assert second["token"] != first["token"]
    assert second["file"] != first["file"]
    assert second["folders"] == "1"
    assert cluster.log(0).count("WORK finished") == 2


def test_a_read_only_root_with_no_tmp_is_told_to_mount_one(slim):
    done = run("docker", "run", "--rm", "--network=none", "--user=4242", "--read-only", slim, "echo", "hi")
    assert done.returncode == 64
    assert "Mount /tmp" in done.stderr.splitlines()[-1]


def test_a_full_output_folder_is_refused_before_the_job(slim):
    fill = "cat /dev/zero > /out/ballast; exec rlboot echo ran"
    options = ["--rm", "--network=none", "--tmpfs=/out:size=64k", "--env=RLBOOT_OUTPUT=/out", "--entrypoint=sh"]
    done = run("docker", "run", *options, slim, "-c", fill)
    assert done.returncode == 65
    assert "No space left on device" in done.stderr.splitlines()[-1]


def test_the_image_knows_which_rlbake_built_it(slim):
    version = docker("inspect", '--format={{index .Config.Labels "rlbake.version"}}', slim)
    assert json.loads(docker("run", "--rm", "--network=none", slim, "rlboot", "info", "--json"))["rlbake"] == version


@long
def test_ray_waits_as_long_as_rlboot_for_a_frozen_node(cluster):
    task = "ray.get(ray.remote(lambda: 0).options(num_cpus=0, resources={node: 0.01}).remote())"
    job = f"""
import os, ray, time
ray.init()
nodes = [f"node:{{node['NodeManagerAddress']}}" for node in ray.nodes()]
print("WORK running", flush=True)
while not os.path.exists("/tmp/go"):
    time.sleep(0.1)
assert all(node["Alive"] for node in ray.nodes())
for node in nodes:
    {task}
"""
    cluster.start_all("python", "-c", job, env={"RLBOOT_LOST_TIMEOUT": "600"})
    cluster.await_log(0, "WORK running")
    docker("pause", cluster.name(1))
    time.sleep(90)
    docker("unpause", cluster.name(1))
    docker("exec", cluster.name(0), "touch", "/tmp/go")
    assert cluster.exit_codes() == [0, 0]
    assert "warning: no heartbeat came from node 1" in cluster.log(0)


@long
def test_ray_is_started_again_when_it_times_out_on_a_busy_node(cluster):
    """A raylet that takes long to start, once, stands in for the load."""
    raylet = "/opt/python/lib/python3.11/site-packages/ray/core/src/ray/raylet/raylet"
    slow = '#!/bin/sh\\nmkdir /tmp/once 2>/dev/null && sleep 999\\nexec /tmp/real/raylet "$@"\\n'
    start = f"mkdir /tmp/real; mv {raylet} /tmp/real; printf '{slow}' > {raylet}; chmod +x {raylet}; exec rlboot true"
    cluster.start(1, "-c", start, env={"RAY_raylet_start_wait_time_s": "5"}, options=["--entrypoint=sh"])
    cluster.start(0, "true")
    assert cluster.exit_codes() == [0, 0]
    assert "Starting it again" in cluster.log(1)

import json
import os
import signal
import subprocess

import pytest
from docker.models.containers import Container

from rlbake import daemon
from rlbake.cluster import run as local
from rlbake.cluster.plan import Request
from support.cluster import Cluster, docker, nodes_marked
from support.programs import RLBAKE, eventually, rlbake

pytestmark = pytest.mark.docker

ON_EVERY_NODE = """
import os, pathlib, ray, sys
ray.init()

@ray.remote(num_cpus=0)
def save():
    checkpoints = pathlib.Path("/opt/ml/checkpoints")
    seen = sorted(path.name for path in checkpoints.iterdir())
    (checkpoints / f"shard-{os.environ['RLBOOT_RANK']}").write_text(os.environ["NOTE"])
    return seen

pin = lambda node: save.options(resources={f"node:{node['NodeManagerAddress']}": 0.01})
print("saw", [ray.get(pin(node).remote()) for node in ray.nodes()])
pathlib.Path("/opt/ml/model/weights").write_text(pathlib.Path("/input/text").read_text())
pathlib.Path("train.log").write_text("kept")
pathlib.Path("huge").write_bytes(bytes(2_000_000))
sys.exit(7)
"""


def docker_objects():
    return [docker(kind, "ls", "--quiet", *flags) for kind, *flags in (["container", "--all"], ["network"], ["volume"])]


def test_each_node_has_its_own_disk_and_all_files_come_back(slim, tmp_path):
    (tmp_path / "text").write_text("mounted")
    (out := tmp_path / "my run" / "checkpoints").mkdir(parents=True)
    (out / "earlier").write_text("from the last run")
    out, before = out.parent, docker_objects()
    flags = [
        "--nodes=3",
        "--platform=sagemaker",
        "--offline",
        "--out",
        out,
        "-e",
        "NOTE=a $b",
        "--env=RLBOOT_KEEP_MB=1",
        "-v",
        f"{tmp_path}:/input:ro",
    ]
    done = rlbake("run", "slim", *flags, "--", "python", "-c", ON_EVERY_NODE)
    assert done.returncode == 7, done.stderr
    assert done.stdout == "algo-1 | saw [['earlier'], ['earlier'], ['earlier']]\n"
    assert [(out / f"checkpoints/shard-{rank}").read_text() for rank in range(3)] == ["a $b"] * 3
    assert (out / "model/weights").read_text() == "mounted"
    report = json.loads((out / "report.json").read_text())
    assert report["outcome"] == "failed"
    assert report["exit_code"] == 7
    assert report["nodes"] == 3
    assert report["platform"] == "sagemaker"
    assert sorted(path.name for path in out.glob("files/*/*")) == ["not-kept.txt", "train.log"]
    assert "could not be kept: huge." in report["warnings"][0]["message"]
    assert {"gather", "ray", "job"} <= report["phases"].keys()
    assert all("(exit 7)" in (out / f"logs/algo-{number}.log").read_text() for number in (1, 2, 3))
    assert docker_objects() == before


def test_ctrl_c_lets_the_job_save_then_removes_everything_though_the_reader_has_gone(slim, tmp_path):
    job = "trap 'echo saved > /opt/ml/checkpoints/last; exit' TERM; echo running; sleep 600 & wait"
    before = docker_objects()
    command = [*RLBAKE, "run", "slim", "--nodes=2", "--offline", f"--out={tmp_path}", "--", "sh", "-c", job]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as running:
        log = tmp_path / "logs/node-0.log"
        eventually(lambda: log.exists() and "running" in log.read_text())
        running.stdout.close()  # as when the same Ctrl-C ends a `| tee`
        running.send_signal(signal.SIGINT)
        assert running.wait(120) == 143
    assert (tmp_path / "checkpoints/last").read_text() == "saved\n"
    assert json.loads((tmp_path / "report.json").read_text())["outcome"] == "stopped"
    assert docker_objects() == before


def test_a_second_run_keeps_the_first_ones_report(slim, tmp_path):
    for job in ("first-typo", "second-typo"):
        assert rlbake("run", "slim", "--offline", "--out", tmp_path, "--", job).returncode == 64
    assert "second-typo" in (tmp_path / "report.json").read_text()
    assert "first-typo" in next(tmp_path.glob("earlier/*/report.json")).read_text()


def test_checkpoints_go_back_to_where_they_were_and_only_what_the_job_pruned_is_removed(slim, tmp_path):
    def job(script):
        return rlbake("run", "slim", "--offline", "--out", tmp_path, "--", "sh", "-ec", script).returncode

    assert job("mkdir -p checkpoints/mine; touch checkpoints/mine/1 /opt/ml/checkpoints/2 /opt/ml/checkpoints/3") == 0
    assert job("test -f checkpoints/mine/1; rm /opt/ml/checkpoints/2") == 0
    command = [*RLBAKE, "run", "slim", "--offline", "--out", tmp_path, f"--env=MARK={tmp_path}", "--", "sleep", "999"]
    with subprocess.Popen(command):
        docker("rm", "--force", "--volumes", *eventually(lambda: nodes_marked(tmp_path)))
    assert sorted(path.name for path in tmp_path.glob("checkpoints/**/[0-9]")) == ["1", "3"]


@pytest.mark.parametrize("step", ["put_archive", "start"])
def test_an_early_stop_runs_no_job_and_loses_nothing(slim, tmp_path, monkeypatch, step):
    def then_interrupt(*arguments, original=getattr(Container, step)):  # noqa: B008
        original(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step").write_text("saved")
    monkeypatch.setattr(Container, step, then_interrupt)
    before, job = docker_objects(), ["sh", "-c", "sleep 20; touch /opt/ml/model/ran"]
    assert local.run(daemon.connect(), Request(slim, job, tmp_path, nodes=2, offline=True)) == 143
    assert not (tmp_path / "model/ran").exists()
    assert (tmp_path / "checkpoints/step").read_text() == "saved"
    assert json.loads((tmp_path / "report.json").read_text())["outcome"] == "stopped"
    assert docker_objects() == before


def test_a_running_job_keeps_its_folder_to_itself_and_two_stops_end_it_with_143(slim, tmp_path):
    job = "trap '' TERM; touch /opt/ml/checkpoints/last; echo running; sleep 600"
    command = [*RLBAKE, "run", slim, "--offline", f"--out={tmp_path}", "--", "sh", "-c", job]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        log = tmp_path / "logs/node-0.log"
        eventually(lambda: log.exists() and "running" in log.read_text())
        second = rlbake("run", slim, "--offline", "--out", tmp_path, "--", "true")
        running.terminate()
        assert any("Stopping the job" in line for line in running.stderr)
        running.terminate()
        assert "stopped (exit 143)" in running.stderr.read()
    assert running.returncode == 143
    assert second.returncode == 64
    assert "Another run is using" in second.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoints", "logs", "model", "report.json"]
    assert (tmp_path / "checkpoints/last").exists()


WAITS_ONCE = """
import os, ray, time
ray.init()
print("ATTEMPT", os.environ["RLBOOT_ATTEMPT"], "on", len(ray.nodes()), "of", os.environ["RLBOOT_NODES"], flush=True)
time.sleep(999 * (os.environ["RLBOOT_ATTEMPT"] == "1"))
"""


@pytest.mark.long
def test_a_worker_that_is_removed_is_made_anew(slim, tmp_path):
    flags = ["--nodes=2", "--offline", "--restarts=1", f"--out={tmp_path}", f"--env=MARK={tmp_path}"]
    with subprocess.Popen(
        [*RLBAKE, "run", slim, *flags, "--", "python", "-c", WAITS_ONCE], stdout=subprocess.PIPE
    ) as job:
        assert any(b"ATTEMPT 1 on 2" in line for line in job.stdout)
        names = {docker("inspect", "-f{{.Config.Hostname}}", node): node for node in nodes_marked(tmp_path)}
        docker("rm", "--force", "--volumes", names["node-1"])
        assert b"ATTEMPT 2 on 2" in job.stdout.read()
    assert job.returncode == 0
    assert not nodes_marked(tmp_path)


@pytest.mark.long
def test_ray_goes_on_with_fewer_nodes_and_turns_a_latecomer_away(slim):
    env = {"RLBOOT_RESTARTS": 1, "RLBOOT_MIN_NODES": 2, "RLBOOT_JOIN_TIMEOUT": 20}
    with Cluster(slim) as cluster:
        cluster.start_all("python", "-c", f"{WAITS_ONCE}time.sleep(15)", env=env)
        cluster.await_log(0, "ATTEMPT 1 on 3 of 3", 300)
        docker("kill", cluster.name(1))
        cluster.await_log(0, "going on with 2 nodes")
        docker("start", cluster.name(1))
        assert cluster.exit_codes() == [0, 69, 0]
        assert "ATTEMPT 2 on 2 of 2" in cluster.log(0)
        assert "gone on without rank 1" in cluster.log(1)

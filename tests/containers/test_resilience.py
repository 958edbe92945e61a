"""Real trainers that are stopped, killed and resized. No node shares a disk with another."""

import json
import random
import re
import subprocess
import time
from contextlib import contextmanager

import pytest

from support import aws, s3
from support.cluster import Cluster, docker, nodes_marked
from support.images import build
from support.programs import RLBAKE, eventually, rlbake, run
from support.rehearsals import INSIDE, TWO_NODES, gain, heads_log, rehearse
from support.relay import gateway, relay

pytestmark = [pytest.mark.docker, pytest.mark.long]

URI = f"s3://{s3.BUCKET}/team/run"
HELD = [
    "reward.custom_reward_function.path=pkg://moments",
    "actor_rollout_ref.model.external_lib=moments",
    "actor_rollout_ref.actor.policy_loss.loss_mode=held",
]


@contextmanager
def running(out, *arguments, image="cuda"):
    command = [*RLBAKE, "run", image, *TWO_NODES, "--out", out, f"--env=MARK={out}", *arguments]
    (out / "logs/node-0.log").unlink(missing_ok=True)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:

        def until(condition):
            eventually(lambda: process.poll() is not None or ((out / "logs/node-0.log").exists() and condition()), 1500)
            assert process.poll() is None, heads_log(out)[-8000:]

        process.until = until
        try:
            yield process
        finally:
            process.terminate()


def worker(out):
    return next(node for node in nodes_marked(out) if docker("inspect", "-f{{.Config.Hostname}}", node) == "node-1")


def report_in(out):
    return json.loads((out / "report.json").read_text())


def steps_of(report):
    return [each["step"] for each in report["metrics"]]


def stop_and_go_on(tmp_path, moments, *settings):
    """Returns all runs' metrics."""
    (gate := tmp_path / "gate").mkdir()
    out, chance, metrics = tmp_path / "out", random.Random(7), []
    job = ["-v", f"{gate}:/gate", "-v", f"{INSIDE}:/tests:ro", "-e", "PYTHONPATH=/tests", "--", "grpo.sh", *HELD]
    job += ["trainer.save_freq=20", "trainer.test_freq=-1", *settings]
    for moment in moments:
        with running(out, *job, "trainer.total_training_steps=99") as process:
            process.until(lambda: "critic/score/mean:" in heads_log(out))
            time.sleep(chance.uniform(0, 4))
            if moment != "any":
                (gate / f"hold-{moment}").touch()
                process.until((gate / f"in-{moment}").exists)
            docker("kill", "--signal=TERM", worker(out))
            if moment == "rollout":  # it has ten minutes to go
                eventually(lambda: "passing SIGTERM" in heads_log(out), 30)
            assert process.wait(200) == 143
        report = report_in(out)
        metrics += report["metrics"]
        assert report["saved_step"] == metrics[-1]["step"], heads_log(out)[-5000:]
        assert f"The last complete checkpoint is step {report['saved_step']}," in report["message"]
        assert not any((out / "model").iterdir())
        for file in gate.iterdir():
            file.unlink()
    last = max(12, metrics[-1]["step"] + 1)
    metrics += rehearse(out, *job, f"trainer.total_training_steps={last}")["metrics"]
    assert [each["step"] for each in metrics] == list(range(1, last + 1))
    return metrics


def test_five_stops_lose_no_step_and_repeat_none(cuda, tmp_path):
    assert gain({"metrics": stop_and_go_on(tmp_path, ["any", "rollout", "update", "any", "any"])}) > 0.3


def test_the_legacy_trainer_saves_at_a_stop_too(cuda, tmp_path):
    stop_and_go_on(tmp_path, ["rollout", "update"], "trainer.use_v1=False")


def test_with_saving_off_nothing_is_saved_and_the_script_goes_no_further(cuda, tmp_path):
    job = "grpo.sh trainer.save_freq=-1 trainer.total_training_steps=99 | tee log; echo WENT ON"
    with running(tmp_path, "--", "bash", "-c", job) as process:
        process.until(lambda: "critic/score/mean:" in heads_log(tmp_path))
        docker("kill", "--signal=TERM", worker(tmp_path))
        assert process.wait(100) == 143
    assert "WENT ON\n" not in heads_log(tmp_path)
    assert not list(tmp_path.glob("checkpoints/global_step_*"))


def test_trl_saves_at_the_steps_end_and_new_disks_resume_from_s3(tmp_path):
    image = build("cuda-trl").stdout.strip()
    job = ["bash", "-c", "trl-grpo.sh --save_steps 500 --max_steps $0; echo WENT ON"]
    with s3.server(tmp_path / "s3") as store:
        with cluster_on(store, image) as (cluster, env, _relay):
            cluster.start_all(*job, "400", env=env)
            cluster.await_log(0, "'reward':", 900)
            docker("kill", "--signal=TERM", cluster.name(1))
            assert cluster.exit_codes() == [143, 143]
            saved = (report := cluster.report(0))["saved_step"]
            assert saved == steps_of(report)[-1]
            assert "WENT ON\n" not in cluster.log(0)
        with cluster_on(store, image) as (cluster, env, _relay):
            cluster.start_all(*job, str(saved + 2), env=env)
            assert cluster.exit_codes() == [0, 0]
            assert steps_of(cluster.report(0)) == [saved + 1, saved + 2]
        assert "config.json" in store.names(f"{URI}/model")


@pytest.mark.parametrize(("recipe", "roles"), [("grpo.sh", ["actor"]), ("ppo.sh", ["actor", "critic"])])
def test_a_run_on_two_ranks_goes_on_with_three_and_then_with_one(cuda, tmp_path, recipe, roles):
    job = [recipe, "trainer.save_freq=1", "trainer.test_freq=-1"]
    job += [f"trainer.max_{role}_ckpt_to_keep=9" for role in roles]
    for nodes, step in ((2, 2), (3, 3), (1, 4)):
        report = rehearse(tmp_path, f"--nodes={nodes}", "--", *job, f"trainer.total_training_steps={step}")
        assert steps_of(report) == ([1, 2] if nodes == 2 else [step])
    assert "as in the checkpoint" in heads_log(tmp_path)  # the batch that three nodes rounded up
    mounts = [f"--volume={tmp_path}/checkpoints:/steps:ro", f"--volume={INSIDE}:/tests:ro", "--entrypoint=python"]
    for step, worlds in ((2, [2, 3]), (3, [3, 1])):
        for role in roles:
            pair = [f"/steps/global_step_{step}", f"/steps/global_step_{step + 1}"]
            done = run("docker", "run", "--rm", "--network=none", *mounts, cuda, "/tests/one_update.py", *pair, role)
            found = json.loads(done.stdout or pytest.fail(done.stderr))
            print(role, found)
            assert (found["worlds"], found["updates"]) == (worlds, 1)
            assert found["miss"] < 1e-2


@contextmanager
def cluster_on(store, image):
    with Cluster(image, 2) as cluster, relay(store.url, gateway(cluster.network)) as between:
        env = {**aws.KEYS, "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": between.url}
        yield cluster, {**env, "RLBOOT_REHEARSE": 1, "RLBOOT_CHECKPOINT_URI": URI}, between


def test_new_nodes_resume_from_the_last_step_that_is_intact_in_s3(cuda, tmp_path):
    job = ["grpo.sh", "trainer.save_freq=2", "trainer.total_training_steps=8", "trainer.test_freq=-1"]
    with s3.server(tmp_path / "s3") as store:
        with cluster_on(store, cuda) as (cluster, env, between):
            between.stall_at = re.compile(rb"PUT \S+global_step_6/actor/optim\S+rank_1")
            cluster.start_all(*job[:2], "trainer.total_training_steps=99", job[3], env=env)
            assert between.has_stalled.wait(900)
            eventually(lambda: store.names(f"{URI}/checkpoints/global_step_6"))
            docker("kill", cluster.name(0), cluster.name(1))
        shard = f"{URI}/checkpoints/global_step_4/actor/optim_world_size_2_rank_1.pt"
        (content := bytearray(store.get(shard)))[len(content) // 2] ^= 1
        store.put(shard, content)

        with cluster_on(store, cuda) as (cluster, env, _between):
            cluster.start_all(*job, "trainer.max_actor_ckpt_to_keep=3", env=env)
            cluster.await_log(0, "resuming from", 900)
            held = [docker("exec", cluster.name(n), "ls", "/opt/ml/checkpoints/global_step_2/actor") for n in (0, 1)]
            assert sorted(sorted(set(re.findall(r"rank_(\d)", names))) for names in held) == [["0"], ["1"]]
            assert cluster.exit_codes() == [0, 0]
            log, report = cluster.log(0), cluster.report(0)
        assert "global_step_6 is incomplete: its upload never finished" in log
        assert "global_step_4 is damaged: actor/optim_world_size_2_rank_1.pt is corrupt" in log
        assert steps_of(report) == [3, 4, 5, 6, 7, 8]
        assert {name.partition("/")[0] for name in store.names(f"{URI}/checkpoints")} == {
            f"global_step_{step}" for step in (4, 6, 8)
        }
        assert {"config.json", "model.safetensors"} <= set(store.names(f"{URI}/model"))
        assert json.loads(store.get(f"{URI}/report.json")) == report


def test_a_save_at_a_stop_reaches_s3_from_a_slow_worker_too(cuda, tmp_path):
    with s3.server(tmp_path / "s3") as store, cluster_on(store, cuda) as (cluster, env, between):
        between.stall_at, between.seconds = (
            re.compile(rb"PUT \S+/optim_\S+rank_0"),
            8,
        )  # it starts first, so ranks first
        cluster.start_all("bash", "-c", "grpo.sh trainer.total_training_steps=99 | tee log; echo WENT ON", env=env)
        cluster.await_log(0, "critic/score/mean:", 900)
        docker("kill", "--signal=TERM", cluster.name(0))
        assert cluster.exit_codes() == [143, 143]
        assert "WENT ON\n" not in cluster.log(0)
        step = json.loads(store.get(f"{URI}/report.json"))["saved_step"]
        assert sum(name.endswith("-of-2.json") for name in store.names(f"{URI}/checkpoints/global_step_{step}")) == 2


def test_a_killed_worker_is_replaced_and_the_training_goes_on(cuda, tmp_path):
    with running(tmp_path, "--restarts=1", "--", "grpo.sh", "trainer.save_freq=2") as process:
        process.until(lambda: "step:3 - " in heads_log(tmp_path))
        docker("kill", worker(tmp_path))
        assert process.wait(1500) == 0, heads_log(tmp_path)[-8000:]
    report = report_in(tmp_path)
    first, second = report["attempts"]
    assert (first["cause"], first["first_step"], second["outcome"]) == ("node-lost", 1, "succeeded")
    assert second["first_step"] in (first["last_step"], first["last_step"] + 1)
    assert steps_of(report) == list(range(1, 13))
    assert 0 < report["goodput"] < 1
    log = heads_log(tmp_path)
    assert (log.count("head, on the manual platform"), log.count("passed: gpu-test")) == (1, 2)
    assert "a lost node takes its part of every checkpoint with it" in log
    assert "not using the fork server" not in log
    assert rlbake("explain", tmp_path / "logs/node-0.log", "--json").stdout.count('"cause": null') == 1

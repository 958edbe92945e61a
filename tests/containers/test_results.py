"""Checkpoints that survive, and the one model that comes out. No node shares a disk with another."""

import json
import os
import re
import subprocess

import pytest
from docker.models.containers import Container

from rlbake import daemon
from rlbake.cluster import run as local
from rlbake.cluster.plan import Request
from support.cluster import docker, nodes_marked
from support.programs import RLBAKE, eventually
from support.rehearsals import TWO_NODES, chance_of_a_digit, gain, heads_log, lines_of, pytest_as_the_job, rehearse

pytestmark = pytest.mark.docker


def steps_in(out):
    return sorted(path.name for path in (out / "checkpoints").iterdir() if path.is_dir())


@pytest.mark.long
def test_checkpoints_are_verified_copied_and_pruned_across_nodes(cuda, tmp_path):
    pytest_as_the_job(tmp_path, "launcher/checkpoints.py")


@pytest.mark.long
def test_ppo_leaves_its_trained_model_and_resumes_past_a_truncated_shard(cuda, tmp_path):
    assert gain(rehearse(tmp_path, "--", "ppo.sh", "trainer.save_freq=4")) > 0.1
    assert "critic/vf_loss" in heads_log(tmp_path)
    assert steps_in(tmp_path) == ["global_step_12", "global_step_8"]
    initial, trained = chance_of_a_digit(cuda, tmp_path / "model")
    assert initial < 0.1
    assert trained > 0.2

    os.truncate(tmp_path / "checkpoints/global_step_12/critic/optim_world_size_2_rank_1.pt", 5000)
    resumed = rehearse(tmp_path, "--", "ppo.sh", "trainer.total_training_steps=10")
    assert [step["step"] for step in resumed["metrics"]] == [9, 10]
    assert [line["step"] for line in lines_of(tmp_path / "metrics.jsonl")] == list(range(1, 11))
    assert "rank_1.pt is truncated. Falling back to step 8." in heads_log(tmp_path)
    assert steps_in(tmp_path) == ["global_step_10", "global_step_8", "incomplete_step_12"]


@pytest.mark.long
def test_a_run_killed_in_a_save_resumes_on_swapped_addresses_and_its_shards_are_merged(cuda, tmp_path, monkeypatch):
    # With one to keep, verl has removed step 7's actor by the time that it saves step 8's critic.
    job = "ppo.sh trainer.save_freq=1 trainer.max_actor_ckpt_to_keep=1 trainer.max_critic_ckpt_to_keep=1"
    job += " actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra]"
    step = "/opt/ml/checkpoints/global_step_"
    pipe = f"{step}8/critic/optim_world_size_2_rank_0.pt"  # the save blocks on this
    trap = f"(until [ -d {step}1 ]; do sleep 1; done; mkdir -p {step}8/critic; mkfifo {pipe}) &"
    trap += f" (until [ -s {step}8/critic/model_world_size_2_rank_0.pt ]; do sleep 1; done; echo MID-SAVE) &"
    command = [
        *RLBAKE,
        "run",
        "cuda",
        *TWO_NODES,
        "--out",
        tmp_path,
        f"--env=MARK={tmp_path}",
        "--",
        "bash",
        "-c",
        f"{trap} {job}",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        eventually(
            lambda: first.poll() is not None or any("MID-SAVE\n" in log.read_text() for log in tmp_path.glob("logs/*")),
            1500,
        )
        assert first.poll() is None, heads_log(tmp_path)[-5000:]
        docker("kill", *nodes_marked(tmp_path))
    assert not (tmp_path / "checkpoints/global_step_8/data.pt").exists()

    # Docker gives out addresses in the order of starting. The head's disk is left with what it wrote itself.
    waiting, start = [], Container.start
    monkeypatch.setattr(
        Container, "start", lambda node: [start(node), start(waiting[0])] if waiting else waiting.append(node)
    )
    again = ["bash", "-c", f"find /opt/ml/checkpoints -name '*_rank_1.pt' -delete; {job}"]
    assert (
        local.run(daemon.connect(), Request(cuda, again, tmp_path, 2, rehearse=True, offline=True, quiet=True)) == 0
    ), heads_log(tmp_path)[-8000:]
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["members"][0]["address"] > report["members"][1]["address"]
    assert [each["step"] for each in report["metrics"]] == [8, 9, 10, 11, 12]
    assert re.search("Checkpoint global_step_8 is incomplete.*Falling back to step 7", heads_log(tmp_path))
    assert steps_in(tmp_path) == ["global_step_12"]
    assert chance_of_a_digit(cuda, tmp_path / "model")[1] > 0.2

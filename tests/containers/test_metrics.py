"""What the real verl logs, on its way to metrics.jsonl and the alarms."""

import pytest

from support.rehearsals import heads_log, lines_of, rehearse

pytestmark = [pytest.mark.docker, pytest.mark.long]

CONTROLLER_ON_A_WORKER = """
import ray
from types import SimpleNamespace as Of
ray.init()

@ray.remote(num_cpus=0)
def train():
    from rltrain.verl.logbook import Logbook
    config = Of(actor_rollout_ref=Of(actor="", rollout=Of(response_length=8)))
    Logbook(Of(config=config, total_training_steps=2), logger := Of(logger={}))
    logger.logger["rlboot"].log({"critic/score/mean": 0.5}, 1)

worker = next(node for node in ray.nodes() if "node:__internal_head__" not in node["Resources"])
ray.get(train.options(resources={f"node:{worker['NodeManagerAddress']}": 0.01}).remote())
"""


def test_a_constant_reward_raises_its_alarm_and_the_jobs_files_are_kept(cuda, tmp_path):
    (reward := tmp_path / "mine.py").write_text("def compute_score(**sample):\n    return 0.7\n")
    job = "grpo.sh reward.custom_reward_function.path=/mine.py trainer.total_training_steps=10"
    job += " trainer.logger=[tensorboard] trainer.rollout_data_dir=rollouts 2>&1 | tee train.log"
    report = rehearse(out := tmp_path / "out", "-v", f"{reward}:/mine.py:ro", "--", "bash", "-c", job)
    assert [each["id"] for each in report["warnings"]] == ["no-reward-signal"]
    assert "no-reward-signal" in report["message"]
    assert "Training Progress" in (out / "files/node-0/train.log").read_text()
    assert len(list(out.glob("files/node-*/rollouts/*.jsonl"))) == 10
    assert any(b"critic/score/mean" in file.read_bytes() for file in out.glob("tensorboard/events.*"))


@pytest.mark.parametrize("trainer", ["trainer.use_v1=True", "trainer.use_v1=False"])
def test_a_broken_gradient_raises_its_alarm_from_the_trainers_own_logger(cuda, tmp_path, trainer):
    (reward := tmp_path / "mine.py").write_text("def compute_score(**sample):\n    return float('nan')\n")
    job = ["grpo.sh", "reward.custom_reward_function.path=/mine.py", "trainer.total_training_steps=2", trainer]
    job += ["trainer.val_before_train=True", "trainer.save_freq=-1", "trainer.logger=[]"]
    flags = ["--nodes=1", "-v", f"{reward}:/mine.py:ro", "-e", "RLBOOT_SKIP=shrink,gpu-test,all-reduce"]
    report = rehearse(out := tmp_path / "out", *flags, "--", *job)
    assert [each["id"] for each in report["warnings"]] == ["nan-gradients"]
    assert "critic/score/mean:" not in heads_log(out)
    assert [line["step"] for line in lines_of(out / "metrics.jsonl")] == [0, 1, 2]
    assert {sample["step"] for sample in lines_of(out / "samples.jsonl")} == {1, 2}


def test_metrics_reach_the_head_from_another_node_and_the_host_before_the_job_ends(cuda, tmp_path):
    job = 'python -c "$0" && until [ -e /out/metrics.jsonl ]; do sleep 0.5; done'
    flags = ["-v", f"{tmp_path}:/out:ro", "-e", "RLBOOT_SKIP=gpu-test,all-reduce"]
    rehearse(tmp_path, *flags, "--", "sh", "-c", job, CONTROLLER_ON_A_WORKER)
    assert lines_of(tmp_path / "metrics.jsonl") == [{"step": 1, "data": {"critic/score/mean": 0.5}}]

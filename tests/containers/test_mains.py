"""Mains other than verl's own, rehearsed on two nodes from a script that was written for 16 GPUs."""

import subprocess
import textwrap

import pytest

from support.cluster import docker, nodes_marked
from support.programs import RLBAKE, eventually
from support.rehearsals import TWO_NODES, chance_of_a_digit, heads_log, rehearse

pytestmark = [pytest.mark.docker, pytest.mark.long]

TINY = "/opt/rlbake/rehearsal"
SETTINGS = f"""algorithm.adv_estimator=grpo trainer.logger=console trainer.n_gpus_per_node=8
    data.train_files={TINY}/data/train.parquet data.val_files={TINY}/data/test.parquet data.train_batch_size=64
    actor_rollout_ref.model.path={TINY}/model actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=4
    actor_rollout_ref.actor.ppo_mini_batch_size=32 actor_rollout_ref.actor.use_dynamic_bsz=True
    reward.custom_reward_function.path=pkg://rltrain.tiny.reward""".split()
SEPARATE = ["actor_rollout_ref.hybrid_engine=False", "trainer.nnodes=1", "rollout.nnodes=1"]
OWN_MAIN = """
    import os, hydra, ray
    from verl.trainer.main_ppo import TaskRunnerV1, run_ppo

    class Runner(TaskRunnerV1.__ray_actor_class__):
        def run(self, config):
            print("MY RUNNER", os.environ["JUDGE"], flush=True)
            super().run(config)

    @hydra.main(config_path="pkg://verl.trainer.config", config_name="ppo_trainer", version_base=None)
    def main(config):
        run_ppo(config, task_runner_class=ray.remote(Runner))

    main()
"""
QUICK = ["-e", "RLBOOT_SKIP=gpu-test,all-reduce"]


def test_a_main_of_ones_own_is_stopped_resumes_and_leaves_its_model(cuda, tmp_path):
    (tmp_path / "mine.py").write_text(textwrap.dedent(OWN_MAIN))
    script = 'export JUDGE=exported; ray job submit --no-wait -- python -m mine "$@"'
    steps = ["trainer.nnodes=2", "trainer.save_freq=2", "trainer.total_training_steps=20"]
    out, mount = tmp_path / "out", f"{tmp_path}/mine.py:/opt/ml/code/mine.py:ro"
    job = [*QUICK, "-v", mount, "-e", f"MARK={tmp_path}", "--", "bash", "-c", script, "job", *SETTINGS, *steps]
    with subprocess.Popen([*RLBAKE, "run", cuda, *TWO_NODES, "--out", out, *job], stdout=subprocess.DEVNULL) as first:
        log = out / "logs/node-0.log"
        eventually(lambda: first.poll() is not None or (log.exists() and "step:3 " in log.read_text()), 1500)
        docker("kill", "--signal=TERM", *nodes_marked(tmp_path))
    assert first.returncode == 143
    assert "MY RUNNER exported" in heads_log(out)

    resumed = [each["step"] for each in rehearse(out, *job, image=cuda)["metrics"]]
    assert resumed[0] > 2
    assert resumed[-1] == 20
    initial, trained = chance_of_a_digit(cuda, out / "model")
    assert trained != initial


@pytest.mark.parametrize(
    "main",
    [
        ["verl.experimental.one_step_off_policy.main_ppo", *SETTINGS, *SEPARATE],
        ["verl.experimental.fully_async_policy.fully_async_main", *SETTINGS, *SEPARATE, "data.train_batch_size=0"],
        ["verl.trainer.main_ppo", *SETTINGS, "trainer.nnodes=2", "trainer.use_v1=False"],
    ],
    ids=["one-step-off", "fully-async", "legacy"],
)
def test_verls_other_training_loops_leave_a_model(cuda, tmp_path, main):
    report = rehearse(tmp_path, *QUICK, "--", "python", "-m", *main, image=cuda)
    assert report["metrics"] != []
    assert (tmp_path / "model/model.safetensors").exists()

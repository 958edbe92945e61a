"""Runs inside the cuda image: the recipes' GPU settings, and prepared data, as verl itself reads them."""

import os
import subprocess
import sys
from pathlib import Path

import hydra
import pandas
import pytest
import verl
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config
from verl.utils.reward_score import default_compute_score

from rlboot.trainers.verl import Verl
from rltrain.data.files import Record
from rltrain.data.tasks import MATH

TINY = Path("/opt/rlbake/rehearsal")


def validated(arguments):
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = hydra.compose("ppo_trainer", arguments)
    validate_config(config, need_reference_policy(config), need_critic(config))
    return config


def overrides(folder, command, nodes=1, gpus=1, **env):
    real = f'[ "$1" != -c ] || exec {sys.executable} "$@"'
    (folder / "python3").write_text(f'#!/bin/sh\n{real}\nshift 2; printf "%s\\0" "$@"\n')
    (folder / "python3").chmod(0o755)
    shape = {"RLBOOT_GPU_NODES": str(nodes), "RLBOOT_GPUS_PER_NODE": str(gpus)}
    inputs = {"MODEL": str(TINY / "model"), "DATA": str(TINY / "data")}
    env = {"PATH": f"{folder}:{os.environ['PATH']}", **shape, **inputs, **env}
    return subprocess.check_output(command, env=env, text=True).split("\0")[:-1]


@pytest.mark.parametrize(("recipe", "has_critic"), [("grpo.sh", False), ("ppo.sh", True)])
@pytest.mark.parametrize(
    ("nodes", "gpus", "env"),
    [
        (1, 1, {}),
        (3, 8, {"RLBOOT_GPU_VENDOR": "amd"}),
        (2, 8, {"RLBOOT_GPU_VENDOR": "amd", "RLBOOT_ENGINE": "sglang", "RLBOOT_FLASH_ATTN": "0"}),
    ],
)
def test_verl_accepts_the_gpu_settings(tmp_path, recipe, has_critic, nodes, gpus, env):
    config = validated(overrides(tmp_path, [recipe], nodes, gpus, **env))
    assert config.trainer.device == "cuda"
    assert need_critic(config) == has_critic


@pytest.mark.parametrize(("nodes", "gpus"), [(1, 1), (3, 8)])
def test_verl_accepts_the_settings_of_the_gpu_smoke_test(tmp_path, nodes, gpus):
    config = validated(overrides(tmp_path, Verl().smoke_command(nodes * gpus, is_simulated=False), nodes, gpus))
    assert config.trainer.total_training_steps == 2
    assert config.actor_rollout_ref.rollout.name == "vllm"


def test_a_path_that_needs_escaping_reaches_verl_as_the_same_text(tmp_path):
    path = "/it's é/${x}\\"
    assert validated(overrides(tmp_path, ["grpo.sh"], CHECKPOINTS=path)).trainer.default_local_dir == path


def test_verls_own_reward_scores_prepared_rows(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text('{"question": "Q", "answer": "So.\\n#### 1,200"}')
    subprocess.run(["prepare-gsm8k.py", "--from", tmp_path, "--out", tmp_path], check=True)
    row = pandas.read_parquet(tmp_path / "train.parquet").iloc[0]
    truth = row.reward_model["ground_truth"]
    assert [default_compute_score(row.data_source, answer, truth) for answer in ("#### 1200", "#### 12")] == [1, 0]


def test_verls_own_reward_scores_rows_with_answers_in_boxes():
    (row,) = MATH.rows([Record("here", {"problem": "Q", "solution": r"So $\boxed{\frac{1}{2}}$."})], "train")
    truth, answers = row["reward_model"]["ground_truth"], (r"\boxed{\dfrac12}", r"\boxed{2}")
    assert [default_compute_score(row["data_source"], answer, truth) for answer in answers] == [1, 0]

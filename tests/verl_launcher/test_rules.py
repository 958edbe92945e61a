"""The rules and defaults. tests/containers/inside/launcher/agreement.py compares the rules with the real trainer."""

import json
import re
from pathlib import Path

import pandas
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, strategies
from omegaconf import OmegaConf

from containers.inside.launcher.common import CRITIC, TINY, VERL, put, said, simulate
from rlboot.trainers.verl import Verl as Trainer
from rltrain.verl import rules
from rltrain.verl.config import Config, literal

CASES = json.loads(Path(__file__).with_name("configs.json").read_text())  # their verdicts are model-labelled
DYNAMIC = "actor.use_dynamic_bsz=True"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_configurations(case):
    problems = said(simulate(case["overrides"], case["nodes"], case["gpus_per_node"]), "problem")
    assert bool(problems) == (case["expect"] != "ok")
    assert [key for key in case["mentions"] if key not in problems] == []


@pytest.mark.parametrize(
    ("changes", "shape", "words"),
    [
        ("+rollout.swap_space=4", (), "RolloutConfig has no field swap_space"),
        ("+actor.fsdp_config.grad_offload=True", (), "FSDPEngineConfig has no field grad_offload"),
        ("data.train_batchsize=8", (), "Did you mean data.train_batch_size=8?"),
        ("custom_reward_function.path=r.py reward.custom_reward_function.path=null", (), "Write reward.custom_"),
        ("reward_model.reward_kwargs.a=1 trainer.profile_steps=[1]", (), "now global_profiler.steps=[1]"),
        ("actor.megatron.tensor_model_parallel_size=2", (), "Add model_engine=megatron"),
        ("trainer.experiment_name=a(b", (), "Hydra cannot parse 'trainer.experiment_name'"),
        ("ray_kwargs.ray_init.num_cpus=8", (), "joins a running one"),
        ("data.train_batch_size=many", (), "data.train_batch_size is 'many'"),
        ("trainer.nnodes=2", (1, 8), "Set trainer.nnodes=1"),
        ("trainer.nnodes=1", (2, 8), "1 node would be idle"),
        ("trainer.nnodes=1 trainer.n_gpus_per_node=8", (2, 4), "has 2 nodes of 4"),
        ("reward.reward_model.enable_resource_pool=True reward.reward_model.nnodes=1", (), "other pools take 8"),
        ("actor.ulysses_sequence_parallel_size=2 model.use_remove_padding=False", (), "needs packed sequences"),
        ("actor.ulysses_sequence_parallel_size=3", (), "to 2 or 4."),
        ("actor.fsdp_config.ulysses_sequence_parallel_size=8", (), "the 4 attention heads"),
        ("actor.fsdp_config.fsdp_size=6", (), "fsdp_size to 4 or 8."),
        ("model_engine=megatron actor.megatron.tensor_model_parallel_size=3", (), "is 3, which does not divide"),
        ("data.gen_batch_size=96", (), "gen_batch_size to 64 or 128."),
        ("rollout.log_prob_use_dynamic_bsz=True", (), "differs from"),
        ("ref.log_prob_micro_batch_size_per_gpu=null", (), "ref.log_prob_micro_batch_size_per_gpu is not set"),
        ("ref.log_prob_micro_batch_size_per_gpu=48", (), "to 32 or 64."),
        (f"{CRITIC} critic.ppo_mini_batch_size=3", (), "critic.ppo_mini_batch_size to 2 or 4."),
        (f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=512 rollout.ignore_eos=True", (), "1024 or more"),
        ("rollout.name=sglang", (), "does not have"),
        ("trainer.logger=[console,swanlab]", (), "Add `--pip swanlab`"),
        ("model.use_liger=True", (), "Add `--pip liger-kernel`"),
        ("model_engine=veomni", (), "needs veomni, which this image does not have"),
        ("rollout.name=hf", (), "is not one of"),
        ("rollout.pipeline_model_parallel_size=2", (), "not implemented"),
        ("rollout.expert_parallel_size=4", (), "Set it to 1 or 2."),
        ("rollout.tensor_model_parallel_size=8", (), "the 4 attention heads"),
        (f"{DYNAMIC} actor.ppo_mini_batch_size=48 rollout.data_parallel_size=3", (3, 4), "not a multiple of a node"),
        ("rollout.max_model_len=4096", (), "2048 positions"),
        ("rollout.enable_chunked_prefill=False rollout.max_num_batched_tokens=1024", (), "context of 2048"),
        (f"model.path={TINY}/model/", (), "ends in a slash"),
        ("data.train_batch_size=2048", (), "1024 rows"),
        ("data.train_max_samples=100", (), "100 rows"),
        ("data.prompt_key=question", (), "no column question"),
        ("reward.custom_reward_function.path=null", (), "no reward for data_source 'rlbake/digits'"),
        (f"reward.custom_reward_function.path={Path(__file__).with_name('conftest.py')}", (), "has no compute_score"),
        ("trainer.logger=[console,wandb]", (), "no WANDB_API_KEY"),
    ],
)
def test_what_cannot_work_is_refused_with_a_fix(check, changes, shape, words):
    assert words in said(check(changes, *shape), "problem")


@pytest.mark.parametrize(
    ("changes", "shape", "warning"),
    [
        ("", (), ""),
        ("data.train_batch_size=2 actor.ppo_mini_batch_size=2 rollout.n=32", (), ""),
        (f"{CRITIC} critic.ppo_micro_batch_size_per_gpu=7", (), ""),
        ("algorithm.rollout_correction.bypass_mode=True rollout.log_prob_micro_batch_size_per_gpu=7", (), ""),
        ("model.lora_rank=8 ref.log_prob_micro_batch_size_per_gpu=7", (), "lora_adapter/"),
        ("+rollout.engine_kwargs.vllm.anything=1 +model.override_config.anything=1 +trainer.mine=1", (), ""),
        ("rollout.max_model_len=4096 +model.override_config.max_position_embeddings=4096", (), ""),
        ("trainer.logger=[wandb] +ray_kwargs.ray_init.runtime_env.env_vars.WANDB_MODE=offline", (), ""),
        ("data.train_files=/opt/ml/input/data/a.parquet model.path=/opt/ml/input/data/m", (), ""),
        ("rollout.checkpoint_engine.backend=nixl", (), ""),  # a colocated trainer ignores it
        ("trainer.nnodes=1 trainer.n_gpus_per_node=4", (), "4 GPUs will be idle"),
        (f"{DYNAMIC} actor.ppo_max_token_len_per_gpu=600", (), "1024 or more"),
        ("trainer.use_v1=False actor.ppo_micro_batch_size_per_gpu=7", (), "to 4 or 8."),
        ("actor.grad_clip=0.5", (), "optim.clip_grad"),
        ("+trainer.save_frec=5 +trainer.total_epoch=5", (), "Did you mean trainer.total_epochs"),
        ("algorithm.adv_estimator=gae critic.ppo_micro_batch_size_per_gpu=8", (), "does not default to the actor's"),
        ("trainer.save_freq=-1", (), "No model will be exported"),
        ("model_engine=megatron actor.megatron.use_dist_checkpointing=True", (), "Add hf_model to"),
        ("trainer.save_freq=5 trainer.total_epochs=2 trainer.total_training_steps=99", (), "total_training_steps=8"),
    ],
)
def test_what_can_work_is_not_refused(check, changes, shape, warning):
    planned = check(changes, *shape)
    assert said(planned, "problem") == ""
    assert warning in said(planned, "warning") if warning else said(planned, "warning") == ""
    assert all("is not in the image" in line for line in said(planned, "not checked").splitlines())


def test_a_package_that_the_setup_may_install_is_not_checked(check):
    planned = check("trainer.logger=swanlab", RLBOOT_CHECK_SUPPLIER="RLBOOT_SETUP")
    assert "RLBOOT_SETUP may supply it" in said(planned, "not checked")


def test_every_problem_comes_at_once_and_a_suggested_value_works(check):
    changes = "actor.gone=1 data.train_batch_size=255 rollout.tensor_model_parallel_size=3 trainer.logger=wandb"
    problems = said(check(changes), "problem")
    assert problems.count("problem: ") == 4
    for key, values in (found := re.findall(r"Set (\S+) to ([\d or]+)\.", problems)):
        assert [said(check(f"{key}={value}"), "problem") for value in values.split(" or ")] == ["", ""]
    assert len(found) == 2


def test_a_file_that_is_truncated_or_has_one_unknown_source_is_refused(check, tiny, tmp_path):
    rows = pandas.read_parquet(tiny / "data/train.parquet").assign(data_source="openai/gsm8k")
    rows.loc[:1, "data_source"] = ["aime2024", "GSM8K"]
    rows.to_parquet(tmp_path / "mixed.parquet")
    (tmp_path / "short.parquet").write_bytes((tmp_path / "mixed.parquet").read_bytes()[:-99])
    own_reward = "reward.custom_reward_function.path=null trainer.val_before_train=False"
    assert "'GSM8K': 1 row of" in said(check(f"{own_reward} data.train_files={tmp_path}/mix*.parquet"), "problem")
    assert "is truncated" in said(check(f"data.val_files=[{tmp_path}/short.parquet]"), "problem")


def test_another_verl_or_a_skipped_check_only_warns(check, another_verl):
    for how in ({"verl": another_verl}, {"RLBOOT_SKIP": "batches"}):
        planned = check("data.train_batch_size=255", **how)
        assert said(planned, "problem") == ""
        assert "254 or 256" in said(planned, "warning")


def test_rlboot_knows_every_rules_name():
    assert set(rules.RULES) <= set(Trainer.checks)


def test_only_what_the_user_left_unset_is_filled_in_and_each_is_printed(arguments):
    planned = simulate(written := arguments(), 2, 4)
    added = [word.lstrip("+") for word in planned.arguments[len(written) :]]
    assert planned.arguments[: len(written)] == written
    assert added == re.findall(r"default: (\S+),", said(planned, "default"))
    assert {"trainer.nnodes=2", "trainer.save_freq=20", "trainer.default_local_dir=/opt/ml/checkpoints"} <= set(added)


def test_settings_in_the_users_own_yaml_are_not_filled_in(arguments, tmp_path):
    own = "trainer: {save_freq: -1, default_local_dir: mine, nnodes: 1}"
    search = f"hydra: {{searchpath: ['file://{VERL.folder}/trainer/config']}}"
    (tmp_path / "mine.yaml").write_text(f"{search}\ndefaults: [ppo_trainer, _self_]\n{own}\n")
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp/big.yaml").write_text("# @package _global_\ntrainer: {save_freq: 5, default_local_dir: mine}\n")
    for words in (
        ["--config-path", str(tmp_path), "-cn", "mine"],
        ["trainer={save_freq:-1,default_local_dir:a}"],
        ["--config-path=config", f"--config-dir={tmp_path}", "+exp=big"],
    ):
        assert said(simulate([*words, *arguments()]), "default") == ""


def test_the_default_interval_meets_the_last_step_when_the_epochs_run_out_first(check):
    planned = check("trainer.total_epochs=7 trainer.total_training_steps=99")  # 4 steps in each
    assert "++trainer.save_freq=28" in planned.arguments


@pytest.mark.parametrize("text", ["a b", "it's", "a\\", "${x}", "\\${x}", "1e3", "null", "é,=[", "/a/b-c.d"])
def test_any_text_that_is_filled_in_comes_back_the_same(text):
    (config := Config([], VERL.folder)).put("trainer.default_local_dir", text)
    assert Config(config.arguments, VERL.folder)["trainer.default_local_dir"] == text


@given(strategies.lists(strategies.sampled_from([*"a ,='\"\\[é&", "${x}"]), max_size=5).map("".join))
def test_any_text_can_be_written_as_a_hydra_value(text):
    parsed = OverridesParser.create().parse_override(f"key={literal(text)}")
    assert OmegaConf.create({"key": parsed.value()}).key == text


def test_a_file_that_no_node_has_is_refused(launch):
    assert "is not on any node" in said(launch("data.val_files=/absent.parquet"), "problem")


def test_a_file_that_one_node_lacks_is_refused_only_if_every_rank_reads_it(launch, nodes):
    put(nodes, nodes.here, reward := nodes.disk / "mine/reward.py", b"def compute_score(): ...")
    assert "is not on 10.0.0.2" in said(launch(f"reward.custom_reward_function.path={reward}"), "warning")
    assert "is not on 10.0.0.2" in said(launch(f"model.path={reward.parent}"), "problem")


def test_data_in_the_home_folder_is_found_as_verls_loader_finds_it(launch, tiny):
    (Path.home() / "data").symlink_to(tiny / "data")
    assert said(launch("data.val_files='~/data/test.parquet'"), "problem") == ""
    assert "is not on any node" in said(launch("data.val_files='~/data/absent.parquet'"), "problem")


def test_too_few_of_rays_cpus_are_refused(launch):
    assert "1006 in all" in said(launch("transfer_queue.backend.SimpleStorage.num_data_storage_units=999"), "problem")

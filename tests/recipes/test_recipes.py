"""What the recipes hand to the trainer. tests/containers/ has verl itself read the same arguments."""

import os
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from support.programs import ROOT, run, write_program


@pytest.fixture
def launch(tmp_path):
    real = f'[ "$1" != -c ] || {{ echo started python >&2; exec {sys.executable} "$@"; }}'
    write_program(tmp_path / "bin/python3", f'#!/bin/sh\n{real}\nprintf "%s\\0" "$@"\n')
    (tmp_path / "train.parquet").touch()
    (tmp_path / "test.parquet").touch()

    def launch(recipe, *arguments, nodes=1, gpus=1, **env):
        shape = {"RLBOOT_GPU_NODES": str(nodes), "RLBOOT_GPUS_PER_NODE": str(gpus)}
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DATA": str(tmp_path), **shape, **env}
        done = run(ROOT / "scripts" / recipe, *arguments, env=env)
        done.settings = dict(word.split("=", 1) for word in done.stdout.split("\0") if "=" in word)
        return done

    return launch


@pytest.mark.parametrize("recipe", ["grpo.sh", "ppo.sh"])
@pytest.mark.parametrize("rehearse", ["0", "1"])
@pytest.mark.parametrize(("nodes", "gpus"), [(1, 1), (3, 1), (3, 8), (5, 4), (64, 8)])
def test_batches_divide_among_any_cluster(launch, recipe, rehearse, nodes, gpus):
    settings = launch(recipe, nodes=nodes, gpus=gpus, RLBOOT_REHEARSE=rehearse, MODEL="org/model").settings
    mini_batch = int(settings["actor_rollout_ref.actor.ppo_mini_batch_size"])
    assert settings["trainer.nnodes"] == str(nodes)
    assert settings["trainer.n_gpus_per_node"] == str(gpus)
    assert mini_batch % (nodes * gpus) == 0
    assert int(settings["data.train_batch_size"]) % mini_batch == 0


@pytest.mark.parametrize(
    ("path", "needs_python"),
    [('/a b,c=[é]&"', False), ("/it's", True), ("/é\\", True), ("/${x}/\\${y}/\\'$", True)],
)
def test_any_path_reaches_hydra_as_the_same_text(launch, path, needs_python):
    done = launch("grpo.sh", CHECKPOINTS=path)
    parsed = OverridesParser.create().parse_override(f"key={done.settings['trainer.default_local_dir']}")
    assert OmegaConf.create({"path": parsed.value()}).path == path
    assert ("started python" in done.stderr) == needs_python


def test_the_users_arguments_come_last_and_unchanged(launch):
    assert launch("grpo.sh", "trainer.nnodes=9", "a=b c").stdout.endswith("\0trainer.nnodes=9\0a=b c\0")


def test_only_a_rehearsal_leaves_the_gpu(launch):
    assert launch("grpo.sh").settings["actor_rollout_ref.rollout.name"] == "vllm"
    rehearsal = launch("grpo.sh", RLBOOT_REHEARSE="1", MODEL="org/model").settings
    assert rehearsal["actor_rollout_ref.rollout.name"] == "cpu"
    assert "reward.custom_reward_function.path" not in rehearsal  # real data keeps its real reward


@pytest.mark.parametrize(
    ("arguments", "backend"), [((), "megatron"), ((), "Megatron"), (("model_engine=megatron",), "")]
)
def test_megatron_takes_the_place_of_fsdp(launch, arguments, backend):
    done = launch("ppo.sh", *arguments, BACKEND=backend)
    assert done.settings["model_engine"] == "megatron"
    assert done.settings["critic.megatron.context_parallel_size"].startswith("${actor_rollout_ref.actor.")
    assert "strategy=" not in done.stdout


@pytest.mark.parametrize("backend", ["", "FSDP"])
def test_fsdp2_is_the_default(launch, backend):
    settings = launch("ppo.sh", BACKEND=backend).settings
    assert settings["actor_rollout_ref.actor.strategy"] == "fsdp2"
    assert settings["critic.strategy"] == "fsdp2"


def test_wandb_is_used_only_with_a_key(launch):
    assert launch("ppo.sh").settings["trainer.logger"] == "[console]"
    assert launch("ppo.sh", WANDB_API_KEY="key").settings["trainer.logger"] == "[console,wandb]"


@pytest.mark.parametrize(
    ("how", "code", "words"),
    [
        ({"nodes": 0, "gpus": 0}, 65, "no GPU"),
        ({"BACKEND": "deepspeed"}, 64, "Set it to fsdp or megatron"),
        ({"DATA": "/nowhere"}, 64, "/nowhere has no train.parquet"),
        ({"MODEL": "/nowhere"}, 64, "/nowhere has no config.json"),
    ],
)
def test_a_job_that_cannot_work_never_reaches_the_trainer(launch, how, code, words):
    done = launch("grpo.sh", **how)
    assert done.returncode == code
    assert done.stdout == ""
    assert words in done.stderr


def test_the_engines_context_follows_the_users_lengths(launch):
    key = "actor_rollout_ref.rollout.max_model_len"
    assert launch("grpo.sh", "++data.max_response_length=4096").settings[key] == "4608"
    assert launch("grpo.sh", f"{key}=9000").settings[key] == "9000"


def test_a_number_of_steps_is_not_limited_by_the_recipes_epochs(launch):
    assert launch("grpo.sh").settings["trainer.total_epochs"] == "15"
    assert int(launch("grpo.sh", "trainer.total_training_steps=200").settings["trainer.total_epochs"]) >= 200


def test_a_models_folder_may_end_in_a_slash(launch, tmp_path):
    (tmp_path / "config.json").touch()
    settings = launch("ppo.sh", MODEL=f"{tmp_path}/").settings
    assert settings["actor_rollout_ref.model.path"] == settings["critic.model.path"] == f"'{tmp_path}'"


def test_data_files_of_the_users_own_need_no_data_folder(launch):
    assert launch("grpo.sh", "data.train_files=a", "data.val_files=b", DATA="/nowhere").returncode == 0


def test_the_engine_is_the_images_and_rocm_adds_its_settings(launch):
    def engine_settings(**env):
        settings = launch("grpo.sh", **env).settings
        return {key.partition("engine_kwargs.")[2] for key in settings if "engine_kwargs" in key}

    assert launch("ppo.sh", RLBOOT_ENGINE="sglang").settings["actor_rollout_ref.rollout.name"] == "sglang"
    assert engine_settings(RLBOOT_GPU_VENDOR="nvidia", RLBOOT_ENGINE="sglang") == set()
    assert engine_settings(RLBOOT_GPU_VENDOR="amd", RLBOOT_ENGINE="vllm") == {"vllm.disable_custom_all_reduce"}
    assert engine_settings(RLBOOT_GPU_VENDOR="amd", RLBOOT_ENGINE="sglang") == {
        "sglang.disable_custom_all_reduce",
        "sglang.attention_backend",
    }


def test_an_image_without_flash_attn_uses_torchs_attention(launch):
    key = "++actor_rollout_ref.model.override_config.attn_implementation"
    assert key not in launch("grpo.sh", RLBOOT_FLASH_ATTN="1").settings
    assert launch("grpo.sh", RLBOOT_FLASH_ATTN="0").settings[key] == "sdpa"


@pytest.mark.parametrize("rehearse", ["0", "1"])
def test_a_single_baked_model_and_data_set_are_found(launch, tmp_path, rehearse):
    (tmp_path / "config.json").touch()
    baked = {"RLBAKE_MODELS": str(tmp_path), "RLBAKE_DATASETS": str(tmp_path)}
    settings = launch("ppo.sh", DATA="", RLBOOT_REHEARSE=rehearse, **baked).settings
    assert settings["actor_rollout_ref.model.path"] == settings["critic.model.path"] == f"'{tmp_path}'"
    assert settings["data.train_files"] == f"'{tmp_path}/train.parquet'"
    assert "reward.custom_reward_function.path" not in settings


def test_among_several_baked_models_one_has_to_be_named(launch):
    baked = {"RLBAKE_MODELS": "/models/org/a:/models/b"}
    refused = launch("grpo.sh", **baked)
    assert refused.returncode == 64
    assert refused.stdout == ""
    assert "holds /models/org/a /models/b. Set MODEL" in refused.stderr
    assert "/models/org/a has no config.json" in launch("grpo.sh", MODEL="org/a", **baked).stderr
    assert launch("grpo.sh", MODEL="org/other", **baked).settings["actor_rollout_ref.model.path"] == "'org/other'"
    assert launch("grpo.sh", "actor_rollout_ref.model.path=x", **baked).returncode == 0


def test_sagemakers_channels_give_the_model_and_the_data(launch, tmp_path):
    for name in ("model/config.json", "train/part-0.parquet", "validation/held-out.parquet"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    def inputs(*channels, **env):
        env = {f"SM_CHANNEL_{name.upper()}": str(tmp_path / name) for name in ("model", *channels)} | env
        settings = launch("grpo.sh", RLBAKE_MODELS="/models/a:/models/b", **{"DATA": "", **env}).settings
        keys = ("actor_rollout_ref.model.path", "data.train_files", "data.val_files")
        return [settings[key].strip("'").removeprefix(f"{tmp_path}/") for key in keys]

    assert inputs(SM_CHANNEL_TRAINING=str(tmp_path)) == ["model", "train.parquet", "test.parquet"]
    assert inputs("train", "validation") == ["model", "train/part-0.parquet", "validation/held-out.parquet"]
    assert inputs("train", "validation", DATA=str(tmp_path), MODEL="a/b") == ["a/b", "train.parquet", "test.parquet"]

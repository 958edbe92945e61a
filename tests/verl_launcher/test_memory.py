"""The rules on GPU memory, and how a recipe is fitted to it."""

import os
import re
import sys
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from containers.inside.launcher.common import CRITIC, said, save, shard
from rltrain.verl.memory import BUDGETS, SHARE, TENSOR
from support import model_sizes
from support.programs import write_program

L40S, H100, MI300X = (size << 20 for size in (model_sizes.L40S, model_sizes.H100, model_sizes.MI300X))
AS_THE_RECIPE = f"""actor.use_dynamic_bsz=True actor.strategy=fsdp2 critic.strategy=fsdp2 rollout.max_model_len=1536
    data.max_response_length=1024 {TENSOR}=1 {SHARE}=0.5 ++{"=8192 ++".join(BUDGETS.values())}=8192"""
LEFT_TO_THE_LAUNCHER = " ".join([TENSOR, SHARE, *BUDGETS.values()])
GROUP = "actor_rollout_ref.actor.fsdp_config.fsdp_size"


@pytest.fixture
def model(tmp_path):
    def model(size, **changes):
        folder = model_sizes.write(tmp_path / "sizes", size, **changes)
        return f"{AS_THE_RECIPE} model.path={folder} critic.model.path={folder}"

    return model


@pytest.fixture
def fitted(check, model):
    """What the launcher changes in a recipe, by the last part of each key, and all that it says."""

    def fitted(size, *cluster, changes="", left=LEFT_TO_THE_LAUNCHER):
        planned = check(f"{model(size)} {changes}", *cluster, RLBOOT_RECIPE_SIZES=left)
        return dict(re.findall(r"\.(\w+)=([\w.]+),", said(planned, "default"))), planned

    return fitted


def table(planned):
    rows = [re.split(r"  +", line.strip()) for line in said(planned, "estimate").splitlines()[1:]]
    return {row[0]: dict(zip(rows[0][1:], row[1:], strict=True)) for row in rows[1:]}


@pytest.mark.parametrize(
    ("size", "cluster", "changes", "fix"),
    [
        ("14B", (4, 8, L40S), "", f"Set {TENSOR}=2, or {SHARE}=0.7."),
        ("7B", (4, 8, L40S), f"{SHARE}=0.3", f"Set {TENSOR}=2"),
        ("14B", (4, 8, L40S), f"{TENSOR}=2 rollout.max_model_len=null", "rollout.max_model_len=1536"),
        ("30B-A3B", (4, 8, H100), "", f"Set {TENSOR}=2"),
        ("7B", (1, 2, L40S), "", "offload_policy=True"),
        ("14B", (4, 8, L40S), f"{TENSOR}=2 {GROUP}=2", f"{GROUP}=-1"),
        ("72B", (1, 8, H100), f"{TENSOR}=8", "trainer.nnodes=4"),
    ],
)
def test_what_cannot_fit_is_refused_and_each_fix_works(check, model, size, cluster, changes, fix):
    problems = said(check(settings := f"{model(size)} {changes}", *cluster), "problem")
    assert fix in problems
    for way in problems.rpartition("Set ")[2].removesuffix(".").split(", or "):
        nodes = int(way.partition("trainer.nnodes=")[2] or cluster[0])
        left = said(check(f"{settings} {way} actor.ppo_micro_batch_size_per_gpu=1", nodes, *cluster[1:]), "problem")
        assert problems.splitlines()[-2].partition("needs")[0] not in left


def test_on_one_gpu_the_refusal_still_names_tensor_parallelism(check, model):
    assert "more tensor parallelism" in said(
        check(f"{model('14B')} actor.fsdp_config.offload_policy=True", 1, 1, L40S), "problem"
    )


@pytest.mark.parametrize(
    ("sizes", "changes"),
    [
        ({"model_type": "new"}, ""),
        ({"quantization_config": {"quant_method": "fp8"}}, ""),
        ({}, "rollout.quantization=fp8"),
        ({}, "+rollout.engine_kwargs.vllm.cpu_offload_gb=20"),
        ({"sliding_window": 4096}, f"{TENSOR}=2 rollout.max_model_len=null"),
    ],
)
def test_an_engine_that_may_need_less_is_not_refused(check, model, sizes, changes):
    assert said(check(f"{model('14B', **sizes)} {changes}", 4, 8, L40S), "problem") == ""


@pytest.mark.parametrize(
    ("changes", "update", "generate"),
    [
        ("", 15.2, 11.4),  # 7.6B parameters on 8 GPUs: 16 bytes each, and 12 without their gradients
        ("actor.fsdp_config.optimizer_offload=True", 15.2, 3.8),
        ("actor.fsdp_config.optimizer_offload=True actor.fsdp_config.param_offload=True", 15.2, 0),
        ("actor.fsdp_config.offload_policy=True", 0, 0),
        ("actor.fsdp_config.offload_policy=True actor.strategy=fsdp", 15.2, 11.4),  # which ignores it
        ("actor.fsdp_config.model_dtype=bf16", 7.6, 5.7),
        ("actor.optim.optimizer_impl=bitsandbytes.optim actor.optim.optimizer=AdamW8bit", 7.6, 3.8),
        ("model.lora_rank=32", 3.8, 3.8),
        (f"{GROUP}=4", 30.5, 22.8),
        ("algorithm.adv_estimator=gae", 25.8, 22.0),
    ],
)
def test_the_trainers_state_follows_its_settings(check, model, changes, update, generate):
    rows = table(check(f"{model('7B')} {changes}", 1, 8, H100))
    assert [rows[phase]["trainer state"].replace("-", "0") for phase in ("update", "generate")] == [
        str(update),
        str(generate),
    ]


def test_only_the_active_experts_count_towards_activations(check, model):
    dense, sparse = (table(check(f"{model(size)} {TENSOR}=4", 4, 8, H100))["update"] for size in ("32B", "30B-A3B"))
    assert float(sparse["trainer state"]) == pytest.approx(30.5 * 16 / 32, abs=0.1)
    assert float(sparse["activations"]) < float(dense["activations"])


def test_what_is_only_likely_to_run_out_gets_a_warning(check, model):
    planned = check(f"{model('7B')} actor.ppo_max_token_len_per_gpu=32768", 1, 8, L40S)
    assert not said(planned, "problem")
    assert "ppo_max_token_len_per_gpu=16384" in said(planned, "warning")
    assert "optimizer_offload=True" in said(check(f"{CRITIC} {model('7B')}", 1, 8, L40S), "warning")


def test_a_rollout_with_gpus_of_its_own_has_no_trainer_beside_it(check, model):
    pool = "trainer.v1.trainer_mode=separate_async rollout.nnodes=1 rollout.n_gpus_per_node=8 trainer.nnodes=1"
    assert table(check(f"{model('7B')} {pool}", 2, 8, L40S))["generate"]["trainer state"] == "-"


def test_a_model_without_its_config_is_not_checked(check):
    assert "GPU memory" in said(check("model.path=/mounted", 1, 8, L40S), "not checked")


@pytest.mark.parametrize(
    ("size", "cluster", "tensor", "group"),
    [
        ("0.5B", (4, 8, L40S), None, "8"),
        ("7B", (4, 8, L40S), None, "8"),
        ("7B", (1, 8, L40S), None, None),
        ("14B", (4, 8, L40S), "2", None),
        ("32B", (4, 8, L40S), "4", None),
        ("72B", (4, 8, H100), "8", None),
        ("72B", (4, 8, MI300X), "2", None),
        ("7B", (1, 1, L40S), None, None),
        ("14B", (1, 1, H100), None, None),
    ],
)
def test_a_recipe_fits_with_the_least_tensor_parallelism_and_sharding(fitted, size, cluster, tensor, group):
    chosen, planned = fitted(size, *cluster)
    assert (chosen.get("tensor_model_parallel_size"), chosen.get("fsdp_size")) == (tensor, group)
    assert {finding.kind for finding in planned.findings} == {"default", "estimate"}


def test_a_recipes_token_budgets_grow_with_the_gpu_and_hold_the_longest_sequence(fitted):
    small, large = (fitted("7B", 1, 8, gpu)[0] for gpu in (L40S, H100))
    assert int(small.get("ppo_max_token_len_per_gpu", 8192)) < int(large["ppo_max_token_len_per_gpu"])
    assert int(small["log_prob_max_token_len_per_gpu"]) > 8192
    long = fitted("7B", 1, 8, H100, changes="data.max_response_length=40000 rollout.max_model_len=40512")[0]
    assert int(long["ppo_max_token_len_per_gpu"]) >= 40512


@pytest.mark.parametrize(
    ("size", "changes", "unchanged"),
    [
        ("0.5B", "model.use_remove_padding=False", "ppo_max_token_len_per_gpu"),
        ("7B", "rollout.quantization=fp8", "fsdp_size"),
        ("7B", "actor.ppo_max_token_len_per_gpu=2048", "log_prob_max_token_len_per_gpu"),
        ("32B", "data.max_response_length=7680", "offload_policy"),
    ],
)
def test_a_recipe_takes_no_chances(fitted, size, changes, unchanged):
    assert unchanged not in fitted(size, 4, 8, L40S, changes=changes)[0]


@pytest.mark.parametrize("odd", ["actor.fsdp_config.model_dtype=null", f"{SHARE}='0.5'"])
def test_an_odd_value_loses_no_check(check, model, odd):
    assert "rollout engine needs" in said(check(f"{model('14B')} {odd}", 4, 8, L40S), "problem")


def test_a_recipe_offloads_no_more_than_it_must(fitted):
    _, planned = fitted("7B", 1, 8, L40S, changes="algorithm.adv_estimator=gae")
    assert re.findall(r"\w+_offload", said(planned, "default")) == ["optimizer_offload"] * 2


def test_the_users_own_values_stay(fitted):
    chosen, planned = fitted("14B", 4, 8, L40S, changes=f"{GROUP}=-1 actor.fsdp_config.param_offload=False", left="")
    assert chosen.keys().isdisjoint({"tensor_model_parallel_size", "gpu_memory_utilization", "fsdp_size"})
    assert TENSOR in said(planned, "problem")


@pytest.mark.parametrize(
    "changes", [f"{TENSOR}=8", "trainer.v1.trainer_mode=separate_async rollout.nnodes=1 rollout.n_gpus_per_node=1"]
)
def test_a_recipe_keeps_an_edited_size_and_within_the_rollouts_own_gpus(fitted, changes):
    assert "tensor_model_parallel_size" not in fitted("14B", 4, 8, L40S, changes=changes)[0]


@pytest.fixture
def on_real_gpus(tmp_path, monkeypatch):
    write_program(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 45460")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")


def test_a_launch_asks_the_real_gpus(launch, model, on_real_gpus):
    assert "Its share of the GPU is 23.8 GB" in said(launch(model("14B")), "problem")


def test_a_resumed_recipe_keeps_the_sharding_of_its_checkpoint(launch, model, nodes, folder, on_real_gpus, monkeypatch):
    nodes.all[:] = nodes.here, nodes.worker = [replace(node, gpus=2) for node in nodes.all]
    settings = f"{model('7B')} trainer.default_local_dir={folder} actor.fsdp_config.offload_policy=True"

    def group(changes=""):
        planned = launch(f"{settings} {changes}", RLBOOT_RECIPE_SIZES=LEFT_TO_THE_LAUNCHER)
        return said(planned, "problem") or re.findall(f"{GROUP}=(.*)", said(planned, "default"))

    assert group() == ["2, so that weights are gathered within a node"]
    save(nodes, folder, 4, world=4)
    assert group() == []
    assert f"Set {GROUP}=4." in group(f"{GROUP}=2")

    with zipfile.ZipFile(shard(folder, 4, 0, world=4), "w") as archive:
        archive.writestr("data.pkl", "ddp")
    on_two_axes = {"weight": SimpleNamespace(device_mesh=SimpleNamespace(shape=(4, 1)))}
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(load=lambda *_file, **_how: on_two_axes))
    assert group() == ["1, as in the checkpoint"]

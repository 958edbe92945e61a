"""The rules on GPU memory, and how a recipe is fitted to it."""

import json
import os
import re

import pytest

from containers.inside.launcher.common import CRITIC, said
from rltrain.verl.memory import TENSOR
from support.programs import write_program

L40S, H100 = 45776 * 2**20, 81920 * 2**20
KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
QWEN = {
    "7B": (3584, 18944, 28, 28, 4),
    "14B": (5120, 13824, 48, 40, 8),
    "32B": (5120, 27648, 64, 40, 8),
    "72B": (8192, 29568, 80, 64, 8),
}
AS_THE_RECIPE = f"actor.use_dynamic_bsz=True rollout.max_model_len=1536 {TENSOR}=1"


@pytest.fixture
def model(tmp_path):
    """The settings for Qwen2.5 of that size."""

    def model(size, **changes):
        sizes = {"model_type": "qwen2", "vocab_size": 152064, "max_position_embeddings": 131072}
        (tmp_path / "config.json").write_text(json.dumps(sizes | dict(zip(KEYS, QWEN[size], strict=True)) | changes))
        return f"{AS_THE_RECIPE} model.path={tmp_path} critic.model.path={tmp_path}"

    return model


@pytest.mark.parametrize(
    ("size", "changes", "fix"),
    [
        ("14B", "", f"Set {TENSOR}=2, or actor_rollout_ref.rollout.gpu_memory_utilization=0.7."),
        ("7B", "rollout.gpu_memory_utilization=0.3", f"Set {TENSOR}=2"),
        ("14B", f"{TENSOR}=2 rollout.max_model_len=null", "rollout.max_model_len=1024"),
    ],
)
def test_an_engine_that_cannot_start_is_refused_and_each_fix_works(check, model, size, changes, fix):
    problems = said(check(settings := f"{model(size)} {changes}", 4, 8, L40S), "problem")
    assert fix in problems
    for way in re.findall(r"\S+=[\d.]*\d", problems.partition("Set ")[2]):
        assert "rollout engine" not in str(check(f"{settings} {way}", 4, 8, L40S).findings)


def test_on_one_gpu_the_fix_still_names_tensor_parallelism(check, model):
    assert TENSOR in said(check(model("32B"), 1, 1, L40S), "problem")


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


def test_a_trainer_too_large_for_the_gpus_gets_a_warning(check, model):
    assert "60.9 GB on each of 2" in said(check(model("7B"), 1, 2, L40S), "warning")  # 7.6B parameters


def test_so_does_one_that_leaves_the_engine_no_room_to_wake(check, model):
    assert "the trainer keeps about 22.8 GB" in said(check(f"{CRITIC} {model('7B')}", 1, 8, L40S), "warning")


def test_a_model_without_its_config_is_not_checked(check):
    assert "GPU memory" in said(check("model.path=/mounted", 1, 8, L40S), "not checked")


@pytest.mark.parametrize(
    ("size", "gpu", "tensor"), [("7B", L40S, 1), ("14B", L40S, 2), ("32B", L40S, 4), ("72B", H100, 8)]
)
def test_a_recipe_takes_the_least_tensor_parallelism_that_is_roomy(check, model, size, gpu, tensor):
    planned = check(model(size), 4, 8, gpu, RLBOOT_RECIPE_SIZES=TENSOR)
    assert [word for word in planned.arguments if TENSOR in word][-1].endswith(f"={tensor}")
    assert {finding.kind for finding in planned.findings} == {"default"}


def test_a_recipe_offloads_no_more_than_it_must(check, model):
    planned = check(f"{CRITIC} {model('7B')}", 1, 8, L40S, RLBOOT_RECIPE_SIZES=TENSOR)
    assert re.findall(r"\w+_offload", said(planned, "default")) == ["optimizer_offload"] * 2


def test_the_users_own_tensor_parallelism_stays(check, model):
    assert TENSOR in said(check(model("14B"), 4, 8, L40S, RLBOOT_RECIPE_SIZES=""), "problem")


@pytest.mark.parametrize(
    "changes", [f"{TENSOR}=8", "trainer.v1.trainer_mode=separate_async rollout.nnodes=1 rollout.n_gpus_per_node=1"]
)
def test_a_recipe_keeps_an_edited_size_and_within_the_rollouts_own_gpus(check, model, changes):
    assert TENSOR not in said(check(f"{model('14B')} {changes}", 4, 8, L40S, RLBOOT_RECIPE_SIZES=TENSOR), "default")


def test_a_launch_asks_the_real_gpus(launch, model, tmp_path, monkeypatch):
    write_program(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 45460")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    assert "gives it 23.8 GB" in said(launch(model("14B")), "problem")

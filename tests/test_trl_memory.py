"""TRL's use of GPU memory, and how its recipe is fitted to it."""

import json
import re

import pytest

from rltrain.trl import memory, sizing
from rltrain.trl.flags import Flags
from rltrain.trl.run import TrlRun
from support import model_sizes
from support.model_sizes import H100, L40S
from support.programs import ROOT, run, write_program

ZERO2, ZERO3 = (f"--deepspeed={ROOT}/scripts/lib/zero{stage}.json" for stage in (2, 3))


@pytest.fixture(autouse=True)
def _from_the_checkout(monkeypatch):
    monkeypatch.setitem(memory.ZERO3, "--deepspeed", ZERO3.partition("=")[2])


@pytest.fixture
def job(tmp_path):
    def job(size, flags, ranks=8, gpu=L40S, **env):
        words = [f"--model_name_or_path={model_sizes.write(tmp_path / size, size)}", *flags.split()]
        return TrlRun(Flags(words), ranks, {"RLBOOT_GPU_MEMORY": str(gpu << 20), **env}, min(8, ranks))

    return job


@pytest.fixture
def recipe(job, tmp_path):
    """The flags that the launcher adds to those of trl-grpo.sh, and what it then finds."""
    write_program(tmp_path / "bin/torchrun", '#!/bin/sh\necho "$RLBOOT_RECIPE_SIZES"; shift 3; echo "$@"')
    (tmp_path / "train.parquet").touch()

    def recipe(size, ranks, gpu, *arguments, **env):
        env |= {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "DATA": str(tmp_path), "RLBOOT_TRAINER_RANKS": str(ranks)}
        env |= {"CHECKPOINTS": str(tmp_path)}
        left, flags = run(ROOT / "scripts/trl-grpo.sh", *arguments, env=env).stdout.splitlines()
        made = job(size, flags, ranks, gpu, RLBOOT_RECIPE_SIZES=left)
        added = dict(flag.split("=") for flag, _ in sizing.fit(made))
        return added, [str(each) for each in memory.findings(made) if each.kind != "estimate"]

    return recipe


def problems(job):
    return [each for each in memory.findings(job) if each.kind == "problem"]


@pytest.mark.parametrize(
    ("size", "flags", "gpu", "fix"),
    [
        ("7B", f"--use_vllm {ZERO3}", L40S, "--vllm_tensor_parallel_size=2"),  # TRL's own share is 0.3
        ("8B", f"--use_vllm {ZERO3}", H100, "--vllm_max_model_length=1280"),
        ("7B", "", L40S, "zero3.json"),
        ("32B", ZERO2, H100, "zero3.json"),
    ],
)
def test_what_cannot_fit_is_refused_and_each_fix_works(job, size, flags, gpu, fix):
    (problem,) = problems(job(size, flags, gpu=gpu, ranks=16))
    assert fix in problem.fix
    for way in problem.fix.removeprefix("Set ").removesuffix(".").split(", or "):
        assert not problems(job(size, f"{flags} {way}", gpu=gpu, ranks=16))


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("", 121.8),
        ("--dtype=bfloat16", 60.9),
        ("--fsdp=full_shard", 15.2),
        (ZERO2, 28.6),
        (ZERO3, 15.2),
        (f"{ZERO2} --use_peft", 15.2),
        (f"{ZERO2} --beta=0.04", 43.8),
        (f"{ZERO3} --optim=adamw_bnb_8bit", 3.8),
    ],
)
def test_the_trainers_state_follows_its_flags(job, flags, state):
    (update,) = memory.usage(job("7B", flags), {}).phases
    assert update.state / 1e9 == pytest.approx(state, abs=0.1)


def test_state_that_is_offloaded_or_quantized_refuses_nothing(job, tmp_path):
    offloaded = {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}
    (tmp_path / "zero.json").write_text(json.dumps({"zero_optimization": offloaded}))
    for flags in (f"--deepspeed={tmp_path}/zero.json", "--load_in_4bit --use_peft", "--deepspeed=/mounted.json"):
        assert not problems(job("72B", flags))


def test_a_model_without_its_config_is_not_checked(job):
    (finding,) = memory.findings(job("7B", "--model_name_or_path=/mounted"))
    assert finding.kind == "not checked"


@pytest.mark.parametrize(
    ("size", "ranks", "gpu", "tensor", "is_zero3"),
    [
        ("0.5B", 1, L40S, None, False),
        ("7B", 32, H100, None, False),
        ("7B", 8, L40S, None, True),
        ("14B", 32, L40S, "2", True),
    ],
)
def test_the_recipe_fits_itself(recipe, size, ranks, gpu, tensor, is_zero3):
    added, findings = recipe(size, ranks, gpu)
    assert (added.get("--vllm_tensor_parallel_size"), "--deepspeed" in added, findings) == (tensor, is_zero3, [])
    assert 16384 <= int(added["--vllm_max_model_length"]) <= model_sizes.CONFIGS[size]["max_position_embeddings"]


def test_the_recipes_context_leaves_room_for_the_trainer(recipe):
    assert "problem" not in "".join(recipe("14B", 32, L40S, SHARDING="zero2")[1])


def test_the_users_own_flags_and_sharding_stay(recipe):
    added, findings = recipe(
        "14B", 32, L40S, "--vllm-tensor-parallel-size", "1", "--vllm_max_model_length=999", SHARDING="zero2"
    )
    assert added.keys() <= {"--vllm_gpu_memory_utilization"}
    assert re.search("problem: ", "".join(findings))


@pytest.mark.parametrize(("file", "is_zero3"), [("mp_rank_00", False), ("zero_pp_rank_0_mp_rank_00", True)])
@pytest.mark.parametrize("size", ["0.5B", "7B"])
def test_a_resumed_recipe_keeps_its_sharding(recipe, tmp_path, size, file, is_zero3):
    (tmp_path / "checkpoint-20").mkdir()
    sizes = {
        f"global_step20/{file}_model_states.pt": 1,
        "global_step20/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt": 1,
    }
    (tmp_path / "checkpoint-20/.rlboot.json").write_text(json.dumps({"ranks": 8, "sizes": sizes}))
    assert ("--deepspeed" in recipe(size, 8, L40S)[0]) == is_zero3

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlboot.runtimes.torchrun import layout
from rlboot.runtimes.torchrun import plan as plans
from rlboot.runtimes.torchrun.sizing import Workload
from rlboot.specs.findings import refusal
from rlboot.specs.model import Model
from rlboot.specs.report import Step
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import VerdictError
from rlboot.trainers.trl import DEFAULT_MODEL, Trl
from support import model_sizes
from support.programs import ROOT


@settings(max_examples=400)
@given(
    nodes=st.integers(1, 64),
    each=st.integers(1, 8),
    larger=st.integers(0, 1),
    serving=st.none() | st.integers(0, 24) | st.integers(0, 520),
    uneven=st.booleans(),
    heads=st.sampled_from([9, 14, 28, 32]),
)
def test_no_gpu_has_two_roles_and_a_refusal_names_the_nearest_that_work(nodes, each, larger, serving, uneven, heads):
    gpus = [each] * (nodes - 1) + [min(8, each + larger)]

    def planned(serving):
        try:
            return layout.plan(gpus, serving, uneven=uneven, splits=lambda size: heads % size == 0)
        except layout.NoSuchLayoutError as error:
            return error

    if isinstance(result := planned(serving), layout.NoSuchLayoutError):
        between = range(result.nearest[0], max(*result.nearest, serving + 9 * (len(result.nearest) == 1)) + 1)
        assert [size for size in between if isinstance(planned(size), layout.Layout)] == result.nearest
        return
    for share, number in zip(result.shares, gpus, strict=True):
        assert sorted([*share.trains, *share.serves, *share.idle]) == list(range(number))
    assert [rank for share in result.shares for rank in result.ranks_of(share)] == list(range(result.ranks))
    assert result.shares[0].trains
    assert serving in (None, sum(len(share.serves) for share in result.servers))
    assert all(heads % len(share.serves) == 0 for share in result.servers)
    assert uneven or len({len(share.trains) for share in result.trainers}) == 1


def plan(gpus, heads=(32, 8), **chosen):
    work = Workload(Model("org/model", {"num_attention_heads": heads[0], "num_key_value_heads": heads[1]}))
    return plans.make(gpus, [f"10.0.0.{n}" for n in range(len(gpus))], "org/model", work, Settings(**chosen))


def sized(size, gpus, command=("trl-grpo.sh",), memory=model_sizes.L40S, **env):
    answer = {"memory": memory << 20, "config": model_sizes.CONFIGS.get(size)}
    work = plans.workload(answer, "org/model", Trl().recipe_in(command, env))
    return plans.make(gpus, ["10.0.0.1"] * len(gpus), "org/model", work, Settings.read(env))


@pytest.mark.parametrize(
    ("size", "gpus", "how", "serving"),
    [
        ("0.5B", [8] * 4, {}, 0),
        ("7B", [8], {}, 0),
        ("14B", [8] * 4, {}, 0),
        ("unknown", [8] * 4, {}, 0),
        ("32B", [8] * 3, {}, 0),
        ("14B", [4], {"command": ["trl-grpo.sh", "--use_peft"], "memory": 40960}, 1),
        ("0.5B", [8], {"command": ["bash", "-c", "export CHECKPOINTS=/runs/$RUN; trl-grpo.sh"]}, 2),
        ("0.5B", [8], {"command": ["trl-grpo.sh", "--deepspeed=mine.json"]}, 2),
        ("0.5B", [8], {"RLBOOT_SKIP": "defaults"}, 2),
        ("14B", [8] * 4, {"command": ["trl-grpo.sh", "--beta=0.04"], "SHARDING": "zero2", "memory": 81920}, 8),
        ("0.5B", [8] * 4, {"RLBOOT_SERVER_GPUS": "2"}, 2),
        ("0.5B", [8], {"RLBOOT_SERVER_ARGS": "--seed 1"}, 2),
        ("0.5B", [8], {"command": ["trl-grpo.sh", "--vllm_mode", "server"]}, 2),
        ("0.5B", [8], {"command": ["torchrun", "-m", "trl.scripts.grpo"]}, 2),
        ("72B", [8], {"command": ["torchrun", "-m", "trl.scripts.grpo"]}, 4),
    ],
)
def test_only_the_recipe_goes_without_a_server_and_a_server_holds_its_model(size, gpus, how, serving):
    plan = sized(size, gpus, **how)
    assert plan.layout.serving == serving
    assert {finding.kind for finding in plan.findings} <= {"estimate"}


@pytest.mark.parametrize(("size", "ranks", "serving"), [("0.5B", 24, 2), ("32B", 32, 0), ("0.5B", 5, 0)])
def test_a_resumed_recipe_keeps_its_layout(tmp_path, size, ranks, serving):
    (tmp_path / "checkpoint-20").mkdir()
    (tmp_path / "checkpoint-20/.rlboot.json").write_text(json.dumps({"ranks": ranks, "sizes": {}}))
    assert sized(size, [8] * 4, CHECKPOINTS=str(tmp_path)).layout.serving == serving
    exported = ["bash", "-c", f"export CHECKPOINTS={tmp_path}\ntrl-grpo.sh"]
    assert sized(size, [8] * 4, exported).layout.serving == serving


def test_a_server_that_cannot_hold_its_model_is_refused_before_it_starts():
    assert "Set RLBOOT_SERVER_GPUS=2." in refusal(sized("32B", [8], RLBOOT_SERVER_GPUS="1").findings).message
    assert refusal(sized("4B", [4], RLBOOT_SERVER_GPUS="1", RLBOOT_SERVER_ARGS="--max-model-len 262144").findings)
    assert not refusal(sized("4B", [4], RLBOOT_SERVER_GPUS="1").findings)
    assert not refusal(sized("32B", [8], RLBOOT_SERVER_GPUS="1", RLBOOT_SERVER_ARGS="--quantization fp8").findings)
    assert not refusal(sized("32B", [8], RLBOOT_SERVER_GPUS="1", RLBOOT_SKIP="memory").findings)


@pytest.mark.parametrize(
    ("gpus", "chosen", "name", "ranks", "serving"),
    [
        ([1], {}, "colocated", 1, []),
        ([8], {}, "one node, shared", 6, [2]),
        ([8] * 3, {}, "a node for the server", 16, [8]),
        ([8] * 3, {"heads": (28, 4)}, "a node for the server", 16, [4]),
        ([8, 0, 8, 8], {"server_gpus": 16}, "across 2 nodes", 8, [8, 8]),
        ([8, 8], {"server_gpus": 4, "uneven": True}, "uneven", 12, [4]),
    ],
)
def test_each_layout(gpus, chosen, name, ranks, serving):
    made = plan(gpus, **chosen).layout
    assert name in made.name
    assert made.ranks == ranks
    assert [len(share.serves) for share in made.servers] == serving


def test_a_refusal_says_why_and_what_to_set():
    with pytest.raises(VerdictError, match=r"whole nodes, of 8 GPUs each\. Set it to 8 or 16\."):
        plan([8] * 3, server_gpus=12)


def test_the_server_is_on_loopback_only_beside_rank_0():
    assert [plan(gpus).server_host for gpus in ([8], [8, 8])] == ["127.0.0.1", "10.0.0.1"]


@pytest.mark.parametrize(
    ("vendor", "inherited", "given"),
    [
        ("nvidia", {}, {"CUDA_VISIBLE_DEVICES": "1,2"}),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "7, GPU-b,4"}, {"CUDA_VISIBLE_DEVICES": "GPU-b,4"}),
        ("amd", {"HIP_VISIBLE_DEVICES": "4,5,6", "CUDA_VISIBLE_DEVICES": "0"}, {"HIP_VISIBLE_DEVICES": "5,6"}),
    ],
)
def test_devices_are_cut_from_the_inherited_list(vendor, inherited, given):
    assert plans.seeing_only([1, 2], vendor, inherited) == given


@pytest.mark.parametrize(
    ("command", "env", "model"),
    [
        (["trl-grpo.sh"], {}, DEFAULT_MODEL),
        (["trl-grpo.sh"], {"MODEL": "org/b", "RLBAKE_MODELS": "/models/a:/models/org/b"}, "/models/org/b"),
        (["trl-grpo.sh", "--model_name_or_path", "/mine"], {"MODEL": "other"}, "/mine"),
        (["trl-grpo.sh", "--vllm_mode", "colocate"], {}, None),
        (["python", "-c", "print(1)"], {"MODEL": "org/a"}, None),
    ],
)
def test_only_a_job_that_would_call_a_server_gets_one(command, env, model):
    assert Trl().served_model(command, env, Settings()) == model


def test_steps_are_numbered_by_the_line_or_the_bar_or_by_counting():
    lines = [
        "{'loss': '0.1', 'rewards/digits/mean': '9', 'reward': '0.25', 'reward_std': '1', 'epoch': '0.1'}",
        " 50%|█████     | 10/20 [00:05<00:05,  2.00it/s]",
        "{'reward': 1e-05, 'epoch': 0.5}",
        "{'eval_reward': 0.9, 'epoch': 0.5}",
        "{'reward': 'nan', 'epoch': '1', 'step': 17}",
    ]
    assert Trl().steps_in("\n".join(lines).encode()) == [Step(1, 0.25), Step(10, 1e-05), Step(17, None)]


@pytest.mark.parametrize(
    ("command", "is_one_rank"),
    [
        ("/usr/bin/env python3 /code/train.py --x", True),
        ("python -u -m pkg.train", True),
        ("python -c print('a.py')", False),
        ("python -I -m rlboot smoke", False),
        ("python -m torch.distributed.run train.py", False),
        ("bash job.sh train.py", False),
    ],
)
def test_only_a_python_program_is_put_under_torchrun(command, is_one_rank):
    assert Trl().on_each_node(command.split()) == ["torchrun", "--no-python"] * is_one_rank + command.split()


def test_the_servers_model_comes_from_a_config_file_and_never_from_a_comment(tmp_path):
    (tmp_path / "c.yaml").write_text("model_name_or_path: org/mine\n")
    script = f"# --model_name_or_path old --vllm_mode colocate\ntorchrun -m trl.scripts.grpo --config {tmp_path}/c.yaml"
    (tmp_path / "job.sh").write_text(script)
    assert Trl().served_model(["bash", str(tmp_path / "job.sh")], {"MODEL": "other"}, Settings()) == "org/mine"


def test_the_server_gets_the_model_that_the_recipe_defaults_to():
    assert f"model=${{MODEL:-{DEFAULT_MODEL}}}" in (ROOT / "scripts/lib/inputs.sh").read_text()

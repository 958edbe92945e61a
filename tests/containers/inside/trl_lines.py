"""Runs inside the cuda-trl image: every generated command line under its own program's parser, and the rules."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from torch.distributed import run as torchrun
from trl import GRPOConfig
from trl.scripts.grpo import make_parser

from rlboot.runtimes.torchrun import plan as plans
from rlboot.runtimes.torchrun.sizing import Workload
from rlboot.specs.settings import Settings
from rltrain.trl import rewards, rules
from rltrain.trl.flags import Flags
from rltrain.trl.planner import TrlPlanner
from rltrain.trl.run import TrlRun

TINY = Path("/opt/rlbake/rehearsal")
LAYOUTS = [
    ([1], {}),
    ([8], {}),
    ([8] * 3, {}),
    ([8] * 4, {"server_gpus": 16}),
    ([8, 8], {"server_gpus": 4, "uneven": True}),
]


def planned(gpus, chosen):
    settings = Settings(**chosen, server_args=("--max-model-len", "2048", "--host", "0.0.0.0"))
    return plans.make(gpus, [f"10.0.0.{n}" for n in range(len(gpus))], f"{TINY}/model", Workload(), settings), settings


@pytest.fixture(scope="module")
def vllms_parser():
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms.current_platform = CpuPlatform()  # its parser's defaults ask for a device
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))
    return parser


@pytest.mark.parametrize(("gpus", "chosen"), LAYOUTS[1:])
def test_vllm_takes_each_servers_line(vllms_parser, gpus, chosen):
    plan, settings = planned(gpus, chosen)
    servers = plan.layout.servers
    for rank, share in enumerate(servers):
        got = vllms_parser.parse_args(plans.server_command(plan, share, settings)[1:])
        assert got.host == plan.server_host
        assert got.weight_transfer_config.backend == "nccl"
        assert got.max_model_len == 2048
        assert got.tensor_parallel_size == len(share.serves)
        assert got.pipeline_parallel_size == len(servers)
        assert got.nnodes == len(servers)
        assert got.node_rank == rank
        assert (got.headless) == (rank > 0)


@pytest.mark.parametrize(("gpus", "chosen"), LAYOUTS)
@pytest.mark.parametrize("sharding", ["zero2", "ZeRO3", "fsdp"])
def test_torchrun_and_trl_take_the_recipes_line(tmp_path, monkeypatch, gpus, chosen, sharding):
    plan, settings = planned(gpus, chosen)
    share = plan.layout.trainers[-1]
    (tmp_path / "torchrun").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (tmp_path / "torchrun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SHARDING": sharding}
    env |= {"DATA": f"{TINY}/data", "MODEL": f"{TINY}/model", **plans.trainer_variables(plan, share, settings)}
    with monkeypatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        words = subprocess.check_output(["trl-grpo.sh"], text=True).split("\0")[:-1]
        words = TrlPlanner().plan("torchrun", words).arguments
        started = torchrun.parse_args(list(words))
    assert started.nnodes == str(len(plan.layout.trainers))
    assert started.node_rank == len(plan.layout.trainers) - 1
    assert started.nproc_per_node == str(len(share.trains))
    assert started.master_addr == "10.0.0.0"
    assert started.module is True
    got = make_parser().parse_args(started.training_script_args)
    mode, url = ("server", env["RLBOOT_VLLM_URL"]) if plan.layout.servers else ("colocate", None)
    assert got.use_vllm is True
    assert got.vllm_mode == mode
    assert got.vllm_server_base_url == url
    assert json.loads(Path(got.fsdp_config if sharding == "fsdp" else got.deepspeed).read_text())


@pytest.mark.parametrize(
    "flag", ["--fsdp=full_shard auto_wrap,--fsdp_config={}/fsdp.json", "--deepspeed={}/zero3.json"]
)
def test_the_sharding_settings_become_a_plug_in(flag):
    words = ["--use_cpu=true", "--bf16=false", *flag.format("/opt/rlbake/bin/lib").split(",")]
    program = (
        "import sys; from trl.scripts.grpo import make_parser as p; t = p().parse_args_and_config(sys.argv[1:])[1]"
    )
    program += "; print(t.deepspeed_plugin.zero_stage if t.deepspeed else t.fsdp_plugin_args['fsdp_version'])"
    assert subprocess.check_output(["python", "-c", program, *words], text=True).split()[-1] == (
        "2" if "fsdp" in flag else "3"
    )


@pytest.mark.parametrize(
    ("ranks", "given"),
    [
        (6, "--per_device_train_batch_size 1"),
        (6, "--per_device_train_batch_size 1 --gradient_accumulation_steps 4"),
        (6, "--per_device_train_batch_size 1 --gradient_accumulation_steps 4 --steps_per_generation 2"),
        (6, "--generation_batch_size 64"),
        (6, "--generation_batch_size 96"),
        (6, "--generation_batch_size 96 --steps_per_generation 2"),
        (1, "--num_generations 1"),
        (3, "--eval_strategy epoch --per_device_eval_batch_size 2"),
        (3, "--eval_strategy epoch --per_device_eval_batch_size 2 --num_generations_eval 2"),
        (1, "--use_vllm --top_p 0.9"),
        (1, "--use_vllm --top_p 0.9 --top_k 50"),
        (1, "--use_vllm --repetition_penalty 1.1"),
        (1, "--use_vllm --repetition_penalty 1.1 --no_vllm_importance_sampling_correction"),
    ],
)
def test_the_rules_refuse_exactly_what_trl_does(monkeypatch, ranks, given):
    monkeypatch.setattr(GRPOConfig, "world_size", ranks)
    try:
        make_parser().parse_args_and_config([*given.split(), "--use_cpu=true", "--bf16=false"])
        complaint = None
    except ValueError as error:
        complaint = error
    problems = [each for each in rules.apply(TrlRun(Flags(given.split()), ranks, {})) if each.kind == "problem"]
    assert bool(problems) == bool(complaint), complaint


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        ("--use_vllm false", "problem", "would do nothing"),
        ("--use_vllm --vllm_mode server --vllm_server_port 8000", "problem", "would call http://0.0.0.0:8000"),
        ("--deepspeed /opt/rlbake/bin/lib/zero3.json --use_peft", "warning", "gathers a whole model"),
        ("--model_name_or_path /absent", "problem", "not on this node"),
    ],
)
def test_the_traps(given, kind, words):
    found = rules.apply(TrlRun(Flags(given.split()), 8, {"RLBOOT_VLLM_URL": "http://10.0.0.1:8000"}))
    assert any(each.kind == kind and words in each.message for each in found)


def test_the_recipes_reward_tells_right_from_wrong():
    def scores(source, right, *answers):
        return rewards.final_answer([[{"content": a}] for a in answers], [right] * 2, data_source=[source] * 2)

    assert scores("openai/gsm8k", "1200", "So #### 1,200.", "#### 12") == [1, 0]
    assert scores("math", r"\frac{1}{2}", r"\boxed{0.5}", r"\boxed{2}") == [1, 0]
    assert scores("math", "x^2+1", r"\boxed{1 + x^2}", r"\boxed{1}") == [1, 0]

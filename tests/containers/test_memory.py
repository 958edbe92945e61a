"""What `check` says of GPU memory, against what the real vLLM does on the simulator."""

import json
import re

import pytest

from support import guides, model_sizes
from support.images import build
from support.programs import ROOT, rlbake, write_program
from support.simulator import simulate

pytestmark = pytest.mark.docker

TINY = "/opt/rlbake/rehearsal"
INSTANCES = {"l40s": "ml.g6e.48xlarge", "h100": "ml.p5.48xlarge"}
AS_VERL = {"max_num_batched_tokens": 8192, "max_num_seqs": 256, "enable_sleep_mode": True}
# For each GPU and tensor parallelism: the model, the engine's share and the context. None is the model's own.
PAIRS = {
    ("l40s", 1): [
        *[("0.5B", 0.5, None), ("0.5B", 0.02, 1536), ("1.5B", 0.3, None), ("3B", 0.1, 1536), ("3B", 0.2, 1536)],
        *[("4B", 0.85, None), ("4B", 0.5, 8192), ("7B", 0.5, 1536), ("7B", 0.3, 1536), ("7B", 0.37, 1536)],
        *[("8B", 0.5, None), ("8B", 0.5, 32768), ("14B", 0.5, 1536), ("14B", 0.7, 1536), ("32B", 0.9, 1536)],
    ],
    ("h100", 1): [
        *[("8B", 0.3, None), ("8B", 0.5, None), ("14B", 0.5, 1536), ("14B", 0.5, None), ("32B", 0.5, 1536)],
        *[("32B", 0.85, 1536), ("30B-A3B", 0.7, 1536), ("30B-A3B", 0.8, 1536)],
    ],
    ("l40s", 2): [("14B", 0.5, 1536), ("32B", 0.5, 1536)],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Docker's flag for a folder that has every model's config.json."""
    folder = tmp_path_factory.mktemp("models")
    for size in model_sizes.CONFIGS:
        model_sizes.write(folder / size, size)
    return f"--volume={folder}:/sizes:ro"


def check(image, models, gpu, size, *job):
    inputs = [models, "-e", f"MODEL=/sizes/{size}", "-e", f"DATA={TINY}/data"]
    done = rlbake("check", image, "--nodes=4", "--instance", INSTANCES[gpu], *inputs, "--json", "--", *job)
    result = json.loads(done.stdout)
    assert result["is_checked"], done.stdout
    return result["findings"]


def check_grpo(cuda, models, gpu, size, **rollout):
    settings = [f"actor_rollout_ref.rollout.{key}={json.dumps(value)}" for key, value in rollout.items()]
    reward = "reward.custom_reward_function.path=pkg://rltrain.tiny.reward"
    return check(cuda, models, gpu, size, "grpo.sh", reward, *settings)


def start_vllm(image, models, engines, **where):
    lines = "\n".join(json.dumps({**each, "logprobs_mode": "processed_logprobs"}) for each in engines)
    done = simulate(image, "python", "/tests/engine_start.py", options=[models], input=lines, **where)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(engines), done.stderr[-4000:]
    return answers


@pytest.mark.parametrize(("size", "gpu"), [("7B", "l40s"), ("14B", "l40s"), ("32B", "l40s"), ("72B", "h100")])
def test_the_recipe_fits_itself_to_four_nodes(cuda, models, size, gpu):
    assert {finding["kind"] for finding in check_grpo(cuda, models, gpu, size)} == {"default", "estimate"}


def test_the_guide_shows_what_check_prints(cuda, tmp_path):
    model_sizes.write(tmp_path / "qwen-14b", "14B")
    (command,) = guides.shown_for("memory")
    shown = (ROOT / "docs/memory.md").read_text().partition("```text\n")[2].partition("```")[0]
    assert shown in guides.follow(command, tmp_path).stdout


def test_a_model_too_large_for_one_gpus_engine_is_refused(cuda, models):
    findings = check_grpo(cuda, models, "l40s", "14B", tensor_model_parallel_size=1, gpu_memory_utilization=0.5)
    (problem,) = [finding for finding in findings if finding["kind"] == "problem"]
    assert "tensor_model_parallel_size=2" in problem["fix"]


@pytest.mark.long
@pytest.mark.parametrize(("gpu", "tensor"), PAIRS)
def test_check_refuses_the_engines_that_vllm_cannot_start_and_no_other(cuda, models, gpu, tensor):
    pairs, wrong = PAIRS[gpu, tensor], []
    engines = [
        {"model": f"/sizes/{size}", "gpu_memory_utilization": share, "max_model_len": context}
        | {**AS_VERL, "tensor_parallel_size": tensor, "disable_custom_all_reduce": True}
        for size, share, context in pairs
    ]
    answers = start_vllm(cuda, models, engines, gpu=gpu, gpus=tensor)
    for (size, share, context), answer in zip(pairs, answers, strict=True):
        assert answer["cache"] is not None or "out of memory" in answer["error"], answer["error"]
        assert not answer["error"] or re.search("KV cache|cache blocks|out of memory", answer["error"]), answer["error"]
        rollout = {"tensor_model_parallel_size": tensor, "gpu_memory_utilization": share, "max_model_len": context}
        findings = check_grpo(cuda, models, gpu, size, **rollout)
        is_refused = any(each["kind"] == "problem" and each["cause"] == "kv-cache-too-small" for each in findings)
        table = next(each["message"] for each in findings if each["kind"] == "estimate")
        estimate = float(table.partition("generate")[2].split()[1].replace("-", "0")) * 1e9
        cache = max(0, answer["cache"] or 0)
        print(gpu, tensor, size, share, context, "refused" * is_refused, f"{estimate / 1e9:.1f} GB, {cache / 1e9:.1f}")
        if is_refused != bool(answer["error"]) or abs(estimate - cache) > 1e9:
            wrong.append((size, share, context))
    assert wrong == []


@pytest.mark.long
def test_vllm_starts_with_what_the_trl_recipe_gives_it(models, tmp_path):
    trl = build("cuda-trl").stdout.strip()
    show = write_program(tmp_path / "torchrun", '#!/bin/sh\necho "$@"')
    options = [models, f"--volume={show}:/opt/rlbake/bin/torchrun", "--env=RLBOOT_TRAINER_RANKS=32"]
    shipped = simulate(trl, "env", "MODEL=/sizes/7B", f"DATA={TINY}/data", "trl-grpo.sh", options=options).stdout
    findings = check(trl, models, "l40s", "7B", "trl-grpo.sh")
    assert {finding["kind"] for finding in findings} == {"default", "estimate"}
    assert "colocated" in findings[0]["message"]
    flags = dict(re.findall(r"--vllm_(\w+)=([\w.]+)", shipped + " ".join(each["message"] for each in findings)))
    colocated = {
        "gpu_memory_utilization": float(flags["gpu_memory_utilization"]),
        "tensor_parallel_size": int(flags.get("tensor_parallel_size", 1)),
        "max_model_len": int(flags["max_model_length"]),
        "enable_sleep_mode": flags["enable_sleep_mode"] == "true",
    }
    served = {"model": "/sizes/4B", "gpu_memory_utilization": 0.85, "max_model_len": -1}  # `auto`, for a long context
    engines = [{"model": "/sizes/7B", "max_num_batched_tokens": 4096, "max_num_seqs": 16, **colocated}, served]
    assert [answer["error"] for answer in start_vllm(trl, models, engines)] == [None, None]

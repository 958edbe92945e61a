"""Unpatched verl, in the image that goes to the GPUs."""

import json
import os
import re
from pathlib import Path
from statistics import fmean

import pytest

from rlbake.image.network import HostNetwork
from support.programs import rlbake, run

pytestmark = pytest.mark.docker


def rehearse(out, *arguments):
    done = rlbake("run", "cuda", "--nodes=2", "--rehearse", "--offline", "--out", out, *arguments, timeout=1500)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]
    return json.loads((out / "report.json").read_text())


def gain(report):
    rewards = [step["reward"] for step in report["metrics"]]
    return fmean(rewards[-3:]) - fmean(rewards[:3])


def test_grpo_learns_on_two_nodes(cuda, tmp_path):
    report = rehearse(tmp_path, "--", "grpo.sh")
    assert [step["step"] for step in report["metrics"]] == list(range(1, 13))
    assert gain(report) > 0.1
    printed = re.findall(r" critic/score/mean:(\S+)", (tmp_path / "logs/node-0.log").read_text())
    assert [step["reward"] for step in report["metrics"]] == list(map(float, printed))
    saved = {path.name for path in (tmp_path / "checkpoints/global_step_12/actor").rglob("*")}
    assert {"model_world_size_2_rank_0.pt", "model_world_size_2_rank_1.pt", "model.safetensors"} <= saved


def test_a_job_with_no_gpu_is_refused_and_never_quietly_rehearsed(cuda, tmp_path):
    done = run("docker", "run", "--rm", "--network=none", "--env=CUDA_VISIBLE_DEVICES=", cuda, "grpo.sh")
    assert done.returncode == 65
    assert "No node has a GPU" in done.stderr


def test_the_plug_in_and_the_recipes_against_the_real_libraries(cuda):
    mount = f"--volume={Path(__file__).parent / 'inside'}:/tests:ro"
    pytest_there = [
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *map("/tests/{}".format, ("sampling.py", "recipes.py")),
    ]
    done = run(
        "docker", "run", "--rm", "--network=none", mount, "--entrypoint=python", cuda, *pytest_there, timeout=900
    )
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.long
def test_ppo_learns_with_its_critic_and_resumes(cuda, tmp_path):
    assert gain(rehearse(tmp_path, "--", "ppo.sh")) > 0.1
    assert len(list(tmp_path.glob("checkpoints/global_step_12/critic/model_world_size_2_rank_*.pt"))) == 2
    assert "critic/vf_loss" in (tmp_path / "logs/node-0.log").read_text()
    resumed = rehearse(tmp_path, "--", "ppo.sh", "trainer.total_training_steps=14")
    assert [step["step"] for step in resumed["metrics"]] == [13, 14]


@pytest.mark.long
def test_a_real_model_trains_on_prepared_data(cuda, tmp_path):
    for split in ("train", "test"):
        problems = [{"question": f"What is {n} plus {n}?", "answer": f"#### {2 * n}"} for n in range(16)]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, problems)))
    download = ["hf", "download", "HuggingFaceTB/SmolLM2-135M-Instruct", "--local-dir=/host/model"]
    download += ["--include=*.json", "--include=*.safetensors"]
    network = [f"--env={name}" for name in os.environ if name.startswith("HF_")]
    network += ["--network=host", f"--volume={HostNetwork.detect().ca_bundle}:/ca:ro", "--env=SSL_CERT_FILE=/ca"]
    for flags, (program, *arguments) in (
        (network, download),
        (["--network=none"], ["prepare-gsm8k.py", "--from=/host", "--out=/host/data"]),
    ):
        done = run(
            "docker", "run", "--rm", *flags, f"--volume={tmp_path}:/host", f"--entrypoint={program}", cuda, *arguments
        )
        assert done.returncode == 0, done.stderr
    inputs = ["-v", f"{tmp_path}:/host:ro", "-e", "MODEL=/host/model", "-e", "DATA=/host/data"]
    assert [step["step"] for step in rehearse(tmp_path / "out", *inputs, "--", "grpo.sh")["metrics"]] == [1, 2]

"""Unpatched verl, in the image that goes to the GPUs."""

import json
import re

import pytest

from rlboot.trainers.verl import Verl
from support import guides, packages
from support.images import build, config
from support.programs import rlbake, run, write_program
from support.rehearsals import INSIDE, gain, heads_log, lines_of, problems, rehearse

pytestmark = pytest.mark.docker


def fail(out, *arguments, reward=None):
    if reward:
        (out / "mine.py").write_text(f"import threading\n\ndef compute_score(**sample):\n    {reward}\n")
        arguments = ("-v", f"{out}/mine.py:/mine.py:ro", *arguments, "reward.custom_reward_function.path=/mine.py")
    done = rlbake("run", "cuda", "--nodes=2", "--rehearse", "--offline", "--out", out, *arguments, timeout=1500)
    report = json.loads((out / "report.json").read_text())
    assert done.returncode == report["exit_code"]
    for log in (out / "logs").iterdir():
        assert report["message"] in log.read_text()
    assert json.loads(rlbake("explain", "--json", out / "logs/node-0.log").stdout)["cause"] == report["cause"]
    return report


def test_the_demo_learns_on_two_nodes(cuda, tmp_path):
    (command,), out = guides.shown_for("demo"), tmp_path / "runs/demo"
    done = guides.follow(command, tmp_path)
    assert "reward  0." in done.stderr
    assert len((done.stdout + done.stderr).splitlines()) < 60
    assert "warning" not in (done.stdout + done.stderr).lower()
    assert "digits for ticket" in (out / "report.html").read_text()
    report = json.loads((out / "report.json").read_text())
    assert [step["step"] for step in report["metrics"]] == list(range(1, 13))
    assert gain(report) > 0.1
    printed = re.findall(r" critic/score/mean:(\S+)", (out / "logs/node-0.log").read_text())
    assert [step["reward"] for step in report["metrics"]] == list(map(float, printed))
    for name, pattern in Verl.metrics.items():  # as SageMaker reads them
        assert len([float(found) for found in re.findall(pattern, (out / "logs/node-0.log").read_text())]) == 12, name
    assert json.loads(rlbake("explain", "--json", out / "logs/node-0.log").stdout)["cause"] is None
    assert "passed: gpu-test, all-reduce" in (out / "logs/node-0.log").read_text()
    saved = {path.name for path in (out / "checkpoints/global_step_12/actor").rglob("*")}
    assert {"model_world_size_2_rank_0.pt", "model_world_size_2_rank_1.pt", "model.safetensors"} <= saved
    assert report["model"] == "/opt/ml/model"
    assert (out / "model/tokenizer.json").exists() is True
    assert report["warnings"] == []
    assert report["settings"]["trainer.total_training_steps"] == "12"
    logged = lines_of(out / "metrics.jsonl")
    assert [line["data"]["critic/score/mean"] for line in logged] == list(map(float, printed))
    assert any(name.startswith("val-core/") for name in logged[-1]["data"])
    assert {sample["step"] for sample in lines_of(out / "samples.jsonl")} == {1, 2, 5, 10, 12}


def test_a_job_with_no_gpu_is_refused_and_never_quietly_rehearsed(cuda, tmp_path):
    done = run("docker", "run", "--rm", "--network=none", "--env=CUDA_VISIBLE_DEVICES=", cuda, "grpo.sh")
    assert done.returncode == 65
    assert "No node has a GPU" in done.stderr


@pytest.mark.parametrize("file", ["gpu_checks.py", "sampling.py", "recipes.py"])
def test_against_the_real_libraries(cuda, file):
    mount = f"--volume={INSIDE}:/tests:ro"
    pytest_there = ["-m", "pytest", "-q", "-p", "no:cacheprovider", f"/tests/{file}"]
    done = run(
        "docker", "run", "--rm", "--network=none", mount, "--entrypoint=python", cuda, *pytest_there, timeout=900
    )
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.long
def test_fsdp_trains_in_place_of_megatron_and_says_so(cuda, tmp_path):
    report = rehearse(tmp_path, "-e", "BACKEND=megatron", "--", "grpo.sh", "trainer.total_training_steps=2")
    assert len(report["metrics"]) == 2
    assert "FSDP trains in its place" in heads_log(tmp_path)
    assert "Megatron" in report["message"]


@pytest.mark.long
def test_a_baked_model_and_data_rehearse_offline_with_the_users_own_verl(cuda, tag, tmp_path):
    fork = packages.unpack_source("verl==0.9.1", tmp_path)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m release"):
        run("git", *command.split(), cwd=fork, check=True)
    with (fork / "verl/utils/reward_score/gsm8k.py").open("a") as reward:
        reward.write("\n\ndef compute_score(*arguments, **options):\n    return 0.625\n")

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    build("cuda", "--tag", tag, "--model", model, "--dataset", problems(tmp_path), "--verl", fork)
    labels = config(tag)["Labels"]
    assert re.fullmatch("[0-9a-f]{40}", labels[f"rlbake.model.{model}"])
    assert labels["rlbake.verl.commit"] == run("git", "rev-parse", "HEAD", cwd=fork).stdout.strip() + "-dirty"
    report = rehearse(tmp_path / "out", "--", "grpo.sh", image=tag)
    assert report["metrics"] == [{"step": 1, "reward": 0.625}, {"step": 2, "reward": 0.625}]
    assert f"/models/{model}" in (tmp_path / "out/logs/node-0.log").read_text()


@pytest.mark.long
def test_a_reward_function_that_raises_is_the_cause(cuda, tmp_path):
    report = fail(tmp_path, "--", "grpo.sh", reward="raise KeyError('my own mistake')")
    assert report["exit_code"] == 1
    assert report["cause"] == "reward-error"
    assert "KeyError: 'my own mistake'" in report["evidence"]
    assert report["swallowed_errors"] > 0
    assert "rlboot: warning: The trainer caught" in (tmp_path / "logs/node-0.log").read_text()


@pytest.mark.long
def test_a_reward_function_that_blocks_is_shown_in_the_stacks(cuda, tmp_path):
    # Longer than the minute between verl's own status lines, which must not count as progress.
    report = fail(tmp_path, "-e", "RLBOOT_STALL_TIMEOUT=75", "--", "grpo.sh", reward="threading.Event().wait()")
    assert report["exit_code"] == 75
    assert report["cause"] == "reward-blocked"
    assert "mine.py" in report["evidence"]
    assert any("compute_score (mine.py:4)" in path.read_text() for path in tmp_path.glob("stacks/node-*.txt"))


@pytest.mark.long
def test_a_missing_data_file_is_the_cause(cuda, tmp_path):
    report = fail(tmp_path, "-e", "RLBOOT_SKIP=data", "--", "grpo.sh", "data.train_files=/absent.parquet")
    assert report["exit_code"] == 1
    assert report["cause"] == "missing-file"
    assert "/absent.parquet" in report["evidence"]


@pytest.mark.long
def test_an_all_reduce_that_fails_is_refused_before_the_job(cuda, tmp_path):
    report = fail(tmp_path, "-e", "GLOO_SOCKET_IFNAME=absent0", "--", "grpo.sh")
    assert report["exit_code"] == 65
    assert report["cause"] == "network-interface"
    assert "job" not in report["phases"]


@pytest.mark.long
def test_a_gpu_that_torch_cannot_use_is_refused_unless_the_test_is_skipped(cuda, tmp_path):
    listed = write_program(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU-1, 580.1, 9.0, A stand-in'\n")
    start = ["docker", "run", "--rm", "--network=none", "--shm-size=1g", f"--volume={listed}:/usr/bin/nvidia-smi"]
    refused = run(*start, cuda, "true")
    assert refused.returncode == 65
    assert "The gpu-test failed, first on node 0" in refused.stderr
    skipped = run(*start, "--env=RLBOOT_SKIP=gpu-test", cuda, "printenv", "RLBOOT_GPU_NODES", "RLBOOT_GPUS_PER_NODE")
    assert skipped.returncode == 0
    assert skipped.stdout == "1\n1\n"


@pytest.mark.long
def test_tickets_rehearse_with_their_own_reward_which_sees_every_column(tag, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "reward.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info):\n"
        "    print('SEEN', data_source, ground_truth, extra_info['priority'], flush=True)\n"
        "    return float(ground_truth in solution_str)\n"
    )
    tickets = "".join(f"Ticket {n}: I have a billing problem. Which team takes it?,billing,high\n" for n in range(300))
    (tmp_path / "tickets.csv").write_text(f"question,answer,priority\n{tickets}")
    build("cuda", "--src", code, "--dataset", tmp_path / "tickets.csv", "--own-reward", "--tag", tag)
    job = ["grpo.sh", "reward.custom_reward_function.path=reward.py", "trainer.total_training_steps=1"]
    rehearse(tmp_path / "out", "--nodes=1", "--", *job, image=tag)
    assert "SEEN tickets billing high" in heads_log(tmp_path / "out")

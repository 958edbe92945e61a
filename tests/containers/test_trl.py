"""The cuda-trl image. The trainer, torchrun and TRL's client are real. A stand-in server gives the faults."""

import json
import os
import sys
from pathlib import Path

import huggingface_hub
import pytest

from rlbake.image import targets
from support import guides
from support.cluster import Cluster, docker
from support.images import build, failures, smoke
from support.programs import ROOT, rlbake, run, write_program
from support.rehearsals import INSIDE, chance_of_a_digit, gain, heads_log, lines_of, problems, rehearse

pytestmark = [pytest.mark.docker, pytest.mark.long]

MODEL = "/opt/rlbake/rehearsal/model"
NOT_FROM_WHEELS = ("base", "WORKDIR", "system", "Python", "toolkit", "flash-attn")
REAL_CLIENT = """
import os
if os.environ["RANK"] == "0":
    from trl.generation.vllm_client import VLLMClient
    client = VLLMClient(base_url=os.environ["RLBOOT_VLLM_URL"])  # with no patience: the server has to be up
    print("CLIENT", client.model, client.get_world_size(), client.get_server_info()["weight_transfer_config"])
print("RANK", os.environ["RANK"], "of", os.environ["WORLD_SIZE"], "on", os.environ["CUDA_VISIBLE_DEVICES"])
"""


@pytest.fixture(scope="module")
def trl():
    return build("cuda-trl").stdout.strip()


def test_its_big_layers_are_those_of_cuda(trl, cuda):
    ours, theirs = (json.loads(docker("inspect", "--format={{json .RootFS.Layers}}", image)) for image in (trl, cuda))
    shared = len(NOT_FROM_WHEELS) + len(targets.find("cuda-trl").python.layers)
    assert ours[:shared] == theirs[:shared]
    assert ours[shared] != theirs[shared]


def test_the_real_parsers_take_every_line_and_agree_with_the_rules(trl):
    pytest_there = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "/tests/trl_lines.py"]
    options = ["--rm", "--network=none", f"--volume={INSIDE}:/tests:ro", "--entrypoint=python"]
    done = run("docker", "run", *options, trl, *pytest_there, timeout=1200)
    assert done.returncode == 0, done.stdout[-9000:]


def test_grpo_learns_and_leaves_its_model_and_resumes_past_a_truncated_file(trl, tmp_path, tmp_path_factory):
    (command,) = guides.shown_for("trl")
    command = command.replace("trl:v1", f"{trl} --offline --out {tmp_path}")
    guides.follow(f"{command} --save_steps=10", tmp_path_factory.mktemp("checkout"))
    assert gain(json.loads((tmp_path / "report.json").read_text())) > 0.1
    assert "passed: gpu-test, all-reduce" in heads_log(tmp_path)
    initial, trained = chance_of_a_digit(trl, tmp_path / "model")
    assert initial < 0.1 < 0.2 < trained
    os.truncate(tmp_path / "checkpoints/checkpoint-15/optimizer.pt", 5000)
    resumed = rehearse(tmp_path, "--", "trl-grpo.sh", "--max_steps=12", image=trl)
    assert [step["step"] for step in resumed["metrics"]] == [11, 12]
    assert [line["step"] for line in lines_of(tmp_path / "metrics.jsonl")] == list(range(1, 13))
    assert {sample["step"] for sample in lines_of(tmp_path / "samples.jsonl")} == {12}
    assert resumed["model"] == "/opt/ml/model"
    assert "checkpoint-15 is incomplete" in heads_log(tmp_path)


def test_the_names_of_the_last_release_still_train(trl, tmp_path):
    flags = f"--model_name_or_path={MODEL} --dataset_name=/opt/rlbake/rehearsal/data --output_dir=/opt/ml/checkpoints"
    flags += " --reward_funcs=trl_launch.rewards.digits --max_steps=1 --max_completion_length=8 --logging_steps=1"
    job = f"nohup torchrun -m trl_launch.grpo {flags} --report_to=none > log 2>&1 &"
    report = rehearse(tmp_path, "--", "bash", "-c", job, image=trl)
    assert report["model"] == "/opt/ml/model"
    assert report["saved_step"] == 1


def test_smollm2_takes_two_steps(trl, tmp_path):
    patterns = ["*.json", "*.safetensors"]
    huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns, local_dir=tmp_path / "model"
    )
    run(
        sys.executable,
        ROOT / "scripts/prepare-gsm8k.py",
        "--from",
        problems(tmp_path),
        "--out",
        tmp_path / "data",
        check=True,
    )
    inputs = ["-v", f"{tmp_path}:/in:ro", "-e", "MODEL=/in/model", "-e", "DATA=/in/data"]
    report = rehearse(tmp_path / "out", *inputs, "--", "trl-grpo.sh", "--save_strategy=no", image=trl)
    assert [step["step"] for step in report["metrics"]] == [1, 2]


def test_it_passes_the_tiers_that_need_no_gpu(trl):
    checks = smoke(trl, "static") | smoke(trl, "cpu")
    assert "rehearsal" in checks
    assert failures(checks) == {}


def test_check_shows_the_layout_and_knows_the_batch_arithmetic(trl):
    def check(*flags):
        return rlbake("check", trl, "--gpus=8", "-e", "RLBOOT_SERVER_GPUS=2", "--", "trl-grpo.sh", *flags)

    passed, refused = check(), check("--per_device_train_batch_size=1", "--gradient_accumulation_steps=1")
    assert passed.returncode == 0
    assert "trainer, ranks 0-5" in passed.stdout
    assert "can work" in passed.stdout
    assert refused.returncode == 65
    assert "Set --gradient_accumulation_steps to 4." in refused.stdout


@pytest.fixture
def three_nodes(trl, tmp_path):
    """Of two GPUs each, so that the last serves."""
    gpus = write_program(
        tmp_path / "nvidia-smi", "#!/bin/sh\nfor n in 1 2; do echo GPU-$n, 580.1, 9.0, A stand-in; done\n"
    )
    server = Path(__file__).parent / "stand_in/vllm"
    write_program(tmp_path / "client.py", REAL_CLIENT)
    mounts = [
        f"--volume={gpus}:/usr/bin/nvidia-smi",
        f"--volume={server}:/opt/rlbake/bin/vllm",
        f"--volume={tmp_path}:/job",
    ]
    with Cluster(trl) as cluster:

        def ending(behaviour, *job, **env):
            env = {
                "BEHAVIOUR": behaviour,
                "MODEL": MODEL,
                "RLBOOT_SERVER_GPUS": 2,
                "RLBOOT_SKIP": "gpu-test,all-reduce",
            } | env
            cluster.start_all(*job, env=env, options=mounts)
            (code,) = set(cluster.exit_codes())
            (cause,) = {cluster.report(rank)["cause"] for rank in range(3)}
            return code, cause

        cluster.ending = ending
        yield cluster


def test_a_slow_server_is_waited_for_and_ends_with_the_trainer(three_nodes):
    assert three_nodes.ending("slow", "python", "/job/client.py", http_proxy="http://127.0.0.1:9") == (0, None)
    assert f"CLIENT {MODEL} 2 {{'backend': 'nccl'}}" in three_nodes.log(0)
    assert "RANK 0 of 4 on 0,1" in three_nodes.log(0)
    assert "RANK 3 of 4" in three_nodes.log(1)
    assert "SERVING on 0.0.0.0" not in three_nodes.log(2)
    assert "RANK" not in three_nodes.log(2)


@pytest.mark.parametrize(("behaviour", "words"), [("never", "does not answer"), ("503", "answers 503")])
def test_a_server_that_is_never_healthy_ends_the_job_before_the_trainer_starts(three_nodes, behaviour, words):
    assert three_nodes.ending(behaviour, "echo", "TRAINING", RLBOOT_SERVER_TIMEOUT=5) == (69, "server-unhealthy")
    assert words in three_nodes.report(0)["message"]
    assert "TRAINING" not in three_nodes.log(0)


@pytest.mark.parametrize(
    ("path", "sequel", "cause"), [("die", "sleep 2; exit 1", "gpu-oom"), ("break", "sleep 999", "server-died")]
)
def test_a_server_that_dies_in_the_middle_is_the_cause(three_nodes, path, sequel, cause):
    job = f"python -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' $RLBOOT_VLLM_URL/{path}; {sequel}"
    assert three_nodes.ending("well", "bash", "-c", job) == (70, cause)
    assert "The vLLM server on node 2" in three_nodes.report(0)["message"]


def test_a_trainer_that_fails_on_one_node_ends_all_with_its_code_beside_a_split_node(three_nodes):
    job = "echo SEES $CUDA_VISIBLE_DEVICES; [ $PET_NODE_RANK = 2 ] && sleep 2 && exit 7; sleep 999"
    env = {"RLBOOT_SERVER_GPUS": 1, "RLBOOT_UNEVEN": 1, "CUDA_VISIBLE_DEVICES": "1,0"}
    assert three_nodes.ending("well", "bash", "-c", job, **env) == (7, None)
    assert "SEES 1\n" in three_nodes.log(2)
    assert "with GPUs 0\n" in three_nodes.log(2)

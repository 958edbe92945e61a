"""The real engines and trainers, on simulated GPUs. Nothing here says that a kernel is right."""

import json
import re

import pytest

from support.cluster import docker
from support.images import build, failures, smoke
from support.programs import ROOT, rlbake, run
from support.simulator import simulate

pytestmark = pytest.mark.docker

TINY = "/opt/rlbake/rehearsal"
PACKAGES = "/opt/python/lib/python3.11/site-packages"


def changed(image, tag, *lines):
    run("docker", "build", "--tag", tag, "-", input="\n".join([f"FROM {image}", *lines]), check=True)
    return tag


def test_verl_and_vllm_train_for_a_user_who_is_not_root(cuda, tag, tmp_path):
    done = rlbake("smoke", changed(cuda, tag, "USER 4242"), "--tier=sim", "--out", tmp_path, timeout=1500)
    log = (tmp_path / "logs/node-0.log").read_text()
    assert done.returncode == 0, done.stdout + log[-8000:]
    assert re.findall(r"(?m)^ok +(\w+)", done.stdout) == ["devices", "engine", "training"]
    assert "1 x NVIDIA L40S (simulated)" in done.stdout
    assert "kernels' results, speed and NCCL are not proven" in done.stdout
    assert "Failed to set NUMA affinity" not in log


def test_the_simulator_is_in_no_image_and_only_for_cuda(cuda, slim):
    assert docker("run", "--rm", "--entrypoint=find", cuda, "/opt/rlbake", "/mnt", "-name", "*simulat*") == ""
    refused = rlbake("smoke", slim, "--tier=sim")
    assert refused.returncode == 64
    assert "not a CUDA image" in refused.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "gpu", "names"),
    [
        ("cuda", "h100", ["devices", "engine", "training"]),
        ("cuda-sglang", "l40s", ["devices", "engine", "training"]),
        ("cuda-trl", "l40s", ["devices", "engine", "training", "server"]),
    ],
)
def test_each_target_passes(target, gpu, names):
    checks = smoke(build(target).stdout.strip(), "sim", f"--gpu-type={gpu}")
    assert failures(checks) == {}
    assert list(checks) == names
    assert gpu.upper() in checks["devices"]["detail"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "file", "edit", "expected"),
    [
        # In silence, the engine takes the first weights and no later ones.
        (
            "cuda",
            "verl/workers/rollout/vllm_rollout/vllm_rollout.py",
            "s/^        start_time = time.time()/        weights = [] if global_steps else weights; &/",
            {"training": "does not have the trainer's weights"},
        ),
        (
            "cuda-trl",
            "trl/trainer/grpo_trainer.py",
            "s/self.vllm_generation.sync_weights()/pass/",
            {"server": "does not have the trainer's weights"},
        ),
        (
            "cuda",
            "vllm/v1/worker/gpu_worker.py",
            "s/^    def wake_up(self/    def wake(self/",
            {"engine": "wake_up", "training": "wake_up"},
        ),
    ],
)
def test_an_image_that_is_broken_fails(tag, target, file, edit, expected):
    image = changed(build(target).stdout.strip(), tag, f"RUN sed -i '{edit}' {PACKAGES}/{file}")
    found = failures(smoke(image, "sim"))
    assert found.keys() == expected.keys()
    assert all(words in found[name] for name, words in expected.items()), found


@pytest.mark.long
def test_the_simulator_never_passes_for_a_gpu(cuda):
    done = simulate(cuda, "rlboot", "smoke", "--tier=gpu", "--json", gpus=2, options=["--env=RLBOOT_SKIP=launcher"])
    results = json.loads(done.stdout)
    assert not results["passed"]
    passed = {check["name"] for check in results["checks"] if check["passed"]}
    assert {"devices", "matmul", "all-reduce"} <= passed
    assert passed.isdisjoint({"flash-attn", "triton"})


@pytest.mark.long
@pytest.mark.parametrize("runtime", ["ray", "torchrun"])
def test_preflight_joins_every_gpu_of_a_node_for_a_trainer(cuda, runtime):
    def log(*job):
        return simulate(cuda, "env", f"RLBOOT_RUNTIME={runtime}", "DATA=/none", "rlboot", *job, gpus=3).stderr

    assert re.search(r"passed: gpu-test, all-reduce \(3 ranks over nccl: [\d.]+ GB/s", log("grpo.sh"))
    assert "passed: gpu-test\n" in log("true")


@pytest.mark.long
def test_a_run_that_is_sharded_in_groups_resumes_so_and_is_exported(cuda):
    recipe = f"""MODEL={TINY}/gpu-model DATA={TINY}/data TORCH_COMPILE_DISABLE=1 grpo.sh
        $(python -c 'from rlboot.trainers.verl import *; print(*Verl().smoke_command(4, is_simulated=True)[3:])')
        trainer.test_freq=-1 actor_rollout_ref.rollout.tensor_model_parallel_size=2
        +actor_rollout_ref.rollout.engine_kwargs.vllm.disable_custom_all_reduce=True
        actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra]""".replace("\n", " ")
    first, second = "trainer.total_training_steps=1 actor_rollout_ref.actor.fsdp_config.fsdp_size=2", ""
    job = f"set -f; {recipe} {first} && {recipe} {second} && ls /opt/ml/model"
    done = simulate(cuda, "rlboot", "bash", "-c", job, gpus=4)
    assert done.returncode == 0, done.stderr[-8000:]
    assert "fsdp_size=2, as in the checkpoint" in done.stderr
    assert re.findall(r"step:(\d) .*pearson_corr:(?:1\.0|0\.99)", done.stdout) == ["1", "2"]
    assert "model.safetensors" in done.stdout


@pytest.mark.long
def test_gpu_check_runs_from_a_checkout_and_trains(cuda):
    """rlboot's own copy is hidden, as on a machine that has only the packages."""
    options = [f"--volume={ROOT}:/checkout:ro", "--tmpfs=/opt/rlbake", f"--volume=/dev/null:{PACKAGES}/rlbake.pth"]
    job = "cd /checkout && PYTHONPATH=/checkout/entrypoint:$PYTHONPATH TORCH_COMPILE_DISABLE=1 python gpu_check.py"
    done = simulate(cuda, "sh", "-c", job, options=options)
    assert done.returncode == 1
    assert re.findall(r"(?m)^ok +(\S+)", done.stdout) == ["devices", "matmul", "all-reduce", "engine", "training"]
    assert re.findall(r"(?m)^FAILED +(\S+)", done.stdout) == ["flash-attn", "triton"]

"""The real engines and trainers, on simulated GPUs. Nothing here says that a kernel is right."""

import json
import re
from itertools import pairwise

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


def test_a_fork_of_the_fork_server_can_use_a_gpu(cuda):
    done = simulate(cuda, "env", "RLBOOT_FORK_SERVER=1", "rlboot", "python", "-m", "verl.trainer.main_ppo", "--cfg=job")
    assert done.returncode == 0, done.stderr[-8000:]
    assert "passed: gpu-test" in done.stderr
    assert "fork server" not in done.stderr


@pytest.mark.long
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


def recipe_on(gpus, tensor=1):
    return f"""MODEL={TINY}/gpu-model DATA={TINY}/data TORCH_COMPILE_DISABLE=1 grpo.sh
        $(python -c 'from rlboot.trainers.verl import *; print(*Verl().smoke_command({gpus}, is_simulated=True)[3:])')
        trainer.test_freq=-1 trainer.n_gpus_per_node={gpus}
        actor_rollout_ref.rollout.tensor_model_parallel_size={tensor}
        +actor_rollout_ref.rollout.engine_kwargs.vllm.disable_custom_all_reduce=True
        actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra]""".replace("\n", " ")


@pytest.mark.long
def test_the_fork_server_serves_a_real_job(cuda):
    """Any fork of a process that has started CUDA fails, so this also shows that no preloaded module does."""
    reward = "import os\ndef compute_score(**sample): return float('RLBOOT_STUB' in os.environ)"
    job = f'echo "$0" >/tmp/reward.py; set -f; {recipe_on(1)} reward.custom_reward_function.path=/tmp/reward.py'
    done = simulate(cuda, "env", "RLBOOT_FORK_SERVER=1", "TORCH_COMPILE_DISABLE=1", "rlboot", "bash", "-c", job, reward)
    assert done.returncode == 0, done.stderr[-8000:]
    assert "fork server" not in done.stdout + done.stderr
    assert re.findall(r"critic/score/mean:(\S+)", done.stdout) == ["1.0", "1.0"]


@pytest.mark.long
def test_a_fork_server_that_had_to_ask_cuda_for_the_gpus_forks_nothing(cuda):
    driver = "python -m verl.trainer.main_ppo --cfg job"
    variables = ("RLBOOT_FORK_SERVER=1", "PYTORCH_NVML_BASED_CUDA_CHECK=0", "RLBOOT_SKIP=launcher")
    done = simulate(cuda, "env", *variables, "rlboot", "bash", "-c", f"RLBOOT_LAUNCHED=1 {driver}")
    assert done.returncode == 0, done.stderr[-8000:]
    assert "passed: gpu-test" in done.stderr
    assert "an import started the GPU's driver" in done.stderr


LORA = "actor_rollout_ref.model.lora_rank=4 actor_rollout_ref.model.lora.merge=True"


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "runs"),
    [
        (LORA, [(1, 1, ""), (4, 2, "actor_rollout_ref.actor.fsdp_config.fsdp_size=2")]),
        (
            "actor_rollout_ref.actor.strategy=fsdp actor_rollout_ref.actor.use_kl_loss=False",
            [(1, 1, ""), (3, 1, ""), (1, 1, "")],
        ),
    ],
    ids=["lora-into-groups", "fsdp1"],
)
def test_a_checkpoint_from_gpus_is_resharded(cuda, settings, runs):
    steps, commands = "/opt/ml/checkpoints/global_step_", []
    for step, (gpus, tensor, own) in enumerate(runs, 1):
        commands += [f"{recipe_on(gpus, tensor)} {settings} {own} trainer.total_training_steps={step}"]
        commands += [f"python /tests/one_update.py {steps}{step - 1} {steps}{step} actor"] * (step > 1)
    done = simulate(cuda, "rlboot", "bash", "-c", f"set -ef; {'; '.join(commands)}", gpus=4)
    assert done.returncode == 0, done.stderr[-8000:]
    found = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"worlds"')]
    print(found)
    assert [each["worlds"] for each in found] == [[old[0], new[0]] for old, new in pairwise(runs)]
    assert all(each["updates"] == 1 and each["miss"] < 1e-2 for each in found)


@pytest.mark.long
def test_a_stop_early_in_a_step_frees_vllm_and_saves_the_step_before(cuda):
    stop = "(until grep -qs critic/score/mean: log; do sleep 0.1; done; sleep 4; kill 1) &"
    long_answers = "data.max_response_length=48 actor_rollout_ref.rollout.ignore_eos=True"
    job = f"set -f; {stop} {recipe_on(1)} {long_answers} trainer.total_training_steps=9 | tee log"
    done = simulate(cuda, "rlboot", "bash", "-c", job)
    assert done.returncode == 143, done.stderr[-8000:]
    assert "The last complete checkpoint is step 1," in done.stderr
    assert "saving step 1, since the job is being stopped" in done.stderr
    assert "warning: could not" not in done.stderr


@pytest.mark.long
def test_a_run_that_is_sharded_in_groups_resumes_so_and_is_exported(cuda):
    recipe = recipe_on(4, tensor=2)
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

"""The ROCm targets, on stand-in bases and made-up devices. Nothing here says that a kernel runs."""

import json
import os
import socket

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlbake.image import locks, targets
from support import packages, stand_ins
from support.hardware import amd_host
from support.images import build, failures, inside, smoke
from support.programs import rlbake, run

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module", params=["rocm-sglang", "rocm"])
def rocm(request, tmp_path_factory):
    base = stand_ins.rocm_base(request.param, tmp_path_factory.mktemp("base"))
    return build(request.param, "--base", base, "--tag", f"rlbake-on-stand-in:{request.param}").stdout.strip()


def test_a_base_that_cannot_be_pulled_is_said_plainly(tag):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = rlbake("build", "rocm", "--tag", tag, "--base", f"127.0.0.1:{closed.getsockname()[1]}/rocm:1")
    assert done.returncode == 1
    assert "Could not pull the base image" in done.stderr


def test_a_base_without_a_hip_torch_is_refused_in_the_first_step(slim, tag):
    done = rlbake("build", "rocm", "--tag", tag, "--base", slim)
    assert done.returncode == 1
    assert "This base has no HIP torch" in done.stderr
    assert "install packages.lock" not in done.stderr


@pytest.mark.long
def test_the_lock_satisfies_the_list_that_vllms_own_image_installs(tmp_path):
    target = targets.find("rocm")
    source = packages.unpack_source(f"vllm=={target.python.base.versions['vllm']}", tmp_path)
    assert "-r requirements/rocm.txt" in (source / "docker/Dockerfile.rocm").read_text()
    lines = [
        line for name in ("common", "rocm") for line in (source / f"requirements/{name}.txt").read_text().split("\n")
    ]
    wanted = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip()) and text[0] != "-"]
    after = {pin.name: pin.version for lock in (locks.BASE, "packages") for pin in locks.read(target, lock)}
    ours = [each for each in wanted if each.name not in target.python.base.hip_builds]
    assert len(ours) > 60
    assert [str(each) for each in ours if after[canonicalize_name(each.name)] not in each.specifier] == []


@pytest.mark.long
def test_the_static_tier_passes_but_for_the_kernels_that_the_stand_in_lacks(rocm):
    checks = smoke(rocm, "static")
    assert list(failures(checks)) == ["architectures"]
    assert checks["compiler"]["detail"].endswith("gfx942")


@pytest.mark.long
def test_a_rehearsal_learns(rocm):
    assert failures(smoke(rocm, "cpu")) == {}


@pytest.mark.long
def test_the_image_has_the_targets_settings_and_its_own_build_of_the_memory_saver(rocm):
    found = inside(rocm, "env; ldd /opt/venv/lib/*/site-packages/torch_memory_saver*preload*.so; true")
    assert "HSA_NO_SCRATCH_RECLAIM=1" in found
    assert ("libamdhip64" in found) == ("sglang" in rocm)
    assert ("SGLANG_SET_CPU_AFFINITY=0" in found) == ("sglang" in rocm)


@pytest.mark.long
def test_a_package_cannot_replace_a_hip_build(rocm, tag):
    name = rocm.partition(":")[2]
    done = rlbake("build", name, "--base", f"rlbake-stand-in:{name}", "--tag", tag, "--pip", "torch==2.11.0")
    assert done.returncode == 1, done.stderr
    assert "No solution found" in done.stderr


@pytest.mark.long
@pytest.mark.skipif(os.getuid() != 0, reason="it gives files to a group of its own")
def test_rlboot_hands_amd_gpus_to_ray(rocm, tmp_path):
    root = amd_host(tmp_path, passed_in={2, 3, 4})
    for device in (root / "dev/kfd", *root.glob("dev/dri/*")):
        os.chown(device, 0, 4109)
        device.chmod(0o660)

    def start(*options, job=("grpo.sh",)):
        mounts = [f"--volume={root}/{path}:/{path}" for path in ("sys/class", "dev/kfd", "dev/dri")]
        return run(
            "docker", "run", "--rm", "--network=none", "--shm-size=1g", "--user=4242", *mounts, *options, rocm, *job
        )

    locked_out = start()
    assert locked_out.returncode == 65
    assert "--group-add 4109" in locked_out.stderr
    subset = start("--group-add=4109", "--env=HIP_VISIBLE_DEVICES=1,2")
    assert subset.returncode == 65
    assert "choose AMD GPU 1, 2" in subset.stderr
    options = ["--group-add=4109", "--env=ROCR_VISIBLE_DEVICES=0,1", "--env=RLBOOT_SKIP=gpu-test"]
    show = "import json, os; print(json.dumps({**os.environ, 'built': os.listdir(os.environ['AITER_JIT_DIR'])}))"
    env = json.loads(start(*options, job=("python3", "-c", show)).stdout)
    assert [
        env.get(name) for name in ("RLBOOT_GPUS_PER_NODE", "RLBOOT_GPU_VENDOR", "ROCR_VISIBLE_DEVICES", "built")
    ] == [
        "2",
        "amd",
        None,
        ["module_built.so"],
    ]

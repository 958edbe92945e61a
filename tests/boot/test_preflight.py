import os
import resource
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from rlboot.platforms import Cluster
from rlboot.preflight import NAMES, checks, fixes
from rlboot.preflight.fixes import gpu, host
from rlboot.specs.facts import MIB
from rlboot.specs.gpus import Gpus
from rlboot.specs.image import GpuSupport, Image
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import VerdictError
from rlboot.trainers.verl import Verl
from support.facts import facts
from support.hardware import efa_device

CUDA = Image(
    "cuda", "verl", "vllm", GpuSupport("nvidia", 580, ("sm_80", "sm_86", "sm_90", "sm_120"), oldest_driver=535)
)
ROCM = Image("rocm", "verl", "vllm", GpuSupport("amd", 0, ("gfx942",)))
MI300 = Gpus(8, ("AMD gfx942",), ("gfx942",), vendor="amd")


def gpus(count=8, architecture="sm_90", driver="580.65.06"):
    return Gpus(count, ("Some GPU",), (architecture,), driver)


def judge(monkeypatch, worker, head=None, *, image=CUDA, trains=True, skip=(), env=None):
    """What becomes of two nodes: a verdict, or else the warnings."""
    warnings = []
    monkeypatch.setattr(checks, "say", warnings.append)
    members = [facts(0, **({"gpus": gpus()} | (head or {}))), facts(1, **({"gpus": gpus()} | worker))]
    try:
        checks.enforce(checks.Survey(image, members, trains, env or {}), skip)
    except VerdictError as error:
        return error.verdict
    return warnings


@pytest.mark.parametrize(
    ("name", "worker", "cause", "words"),
    [
        (
            "image",
            {"versions": {"python": "3.11.9", "ray": "2.60.0"}},
            "ray-version-mismatch",
            "ray 2.60.0, not 2.61.0",
        ),
        ("image", {"inputs": "other"}, "refused", "build other, not abc123"),
        ("driver", {"gpus": gpus(driver="525.1")}, "driver-too-old", "525.1"),
        ("gpu-group", {"gpus": Gpus(missing_group=109)}, "no-gpu-visible", "group 109"),
        ("gpu-subset", {"gpus": Gpus(8, subset=(2, 3))}, "refused", "GPU 2, 3"),
        ("architecture", {"gpus": gpus(architecture="sm_70")}, "gpu-arch-unsupported", "sm_70"),
        ("shm", {"shared_memory": 64 * MIB}, "shm-too-small", "64 MiB"),
        ("rehearse", {"rehearsing": True}, "refused", "RLBOOT_REHEARSE"),
    ],
)
def test_what_cannot_work_is_refused_by_node_and_can_be_skipped(monkeypatch, name, worker, cause, words):
    verdict = judge(monkeypatch, worker)
    assert verdict.exit_code == 65
    assert verdict.cause == cause
    assert "node 1 (host-1)" in verdict.message
    assert words in verdict.message
    assert f"RLBOOT_SKIP={name}" in verdict.fix
    assert isinstance(judge(monkeypatch, worker, skip={name}), list)


def test_an_l40s_runs_the_kernels_of_an_earlier_minor_version(monkeypatch):
    assert judge(monkeypatch, {"gpus": gpus(architecture="sm_89")}) == []


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("gpu", {"worker": {"gpus": Gpus()}, "head": {"gpus": Gpus()}, "trains": False}),
        ("shm", {"worker": {"shared_memory": 64 * MIB}, "trains": False}),
        ("gpu-count", {"worker": {"gpus": Gpus()}}),
        ("driver", {"worker": {"gpus": gpus(driver="525.1")}, "env": {"LD_LIBRARY_PATH": "/usr/local/cuda/compat"}}),
        ("driver", {"worker": {"gpus": gpus(driver="570.1")}, "image": Image(gpu=GpuSupport("nvidia", 580, ()))}),
        ("architecture", {"worker": {"gpus": gpus(architecture="sm_130")}}),
        ("shm", {"worker": {"gpus": gpus(1), "shared_memory": 64 * MIB}, "head": {"gpus": gpus(1)}}),
    ],
)
def test_what_may_yet_work_only_gets_a_warning(monkeypatch, name, how):
    assert [warning.partition(":")[0] for warning in judge(monkeypatch, **how)] == [name]


def test_a_trainer_needs_some_gpu_but_slim_needs_none(monkeypatch):
    none = {"gpus": Gpus(), "shared_memory": 64 * MIB}
    assert judge(monkeypatch, none, none).cause == "no-gpu-visible"
    assert judge(monkeypatch, none, none, image=Image("slim")) == []


def test_a_driver_that_the_compatibility_libraries_cover_is_not_refused(monkeypatch):
    assert judge(monkeypatch, {"gpus": gpus(driver="550.1")}) == []


def test_an_amd_gpu_that_the_image_may_not_know_only_gets_a_warning(monkeypatch):
    assert judge(monkeypatch, {"gpus": MI300}, {"gpus": MI300}, image=ROCM) == []
    older = replace(MI300, architectures=("gfx90a",))
    assert "gfx90a" in judge(monkeypatch, {"gpus": older}, {"gpus": MI300}, image=ROCM)[0]


def test_with_no_gpu_the_fix_is_for_the_images_vendor(monkeypatch):
    assert "/dev/kfd" in judge(monkeypatch, {"gpus": Gpus()}, {"gpus": Gpus()}, image=ROCM).fix


def test_every_name_means_one_thing():
    assert len(set(NAMES)) == len(NAMES)


@pytest.fixture
def fix(monkeypatch, tmp_path):
    """Apply one fix to a node, and return its environment and its options for Ray."""
    notes, spare_folders = [], {}
    monkeypatch.setattr(fixes, "say", notes.append)
    monkeypatch.setattr(gpu, "ROOT", tmp_path)
    monkeypatch.setattr(host.resources, "memory_limit", lambda: 100_000 * MIB)
    monkeypatch.setattr(host.resources, "usable_cpus", lambda: 32)

    def fix(name, env=None, interface=None, lost_timeout=60, platform="manual", **changes):
        settings = Settings(skip=frozenset(NAMES) - {name}, lost_timeout=lost_timeout)
        node = SimpleNamespace(settings=settings, image=CUDA, trainer=Verl(), spare_folders=spare_folders)
        node.facts = facts(**{"address": "127.0.0.1", "gpus": gpus(), **changes})
        node.cluster = Cluster(2, 0, "head", interface=interface, platform=platform)
        attempt = SimpleNamespace(node=node, env=dict(env or {}))
        return attempt.env, fixes.apply(attempt)

    fix.notes = notes
    return fix


def test_the_interface_is_one_that_exists_and_the_users_choice_stands(fix):
    assert fix("interface", interface="ethwe")[0] == {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    assert fix("interface", {"NCCL_SOCKET_IFNAME": "^docker"})[0]["NCCL_SOCKET_IFNAME"] == "^docker"


def test_only_an_unusable_home_is_replaced(fix, tmp_path):
    assert fix("home", {"HOME": str(tmp_path)})[0] == {"HOME": str(tmp_path)}
    spare = Path(fix("home", {"HOME": "/nonexistent"})[0]["HOME"])
    assert os.access(spare, os.W_OK)
    spare.rmdir()


@pytest.fixture
def small_home(tmp_path, monkeypatch):
    """A home of 64 MiB, with a token in it. The temporary folder has `free[None]`."""
    (home := tmp_path / "home").joinpath(".cache/huggingface").mkdir(parents=True)
    (home / ".cache/huggingface/token").write_text("secret")
    (home / ".netrc").write_text("login")
    free = {home: 64 * MIB, None: 9000 * MIB}
    monkeypatch.setattr(shutil, "disk_usage", lambda at: SimpleNamespace(total=1, free=free.get(at, free[None])))
    monkeypatch.setattr(host.tempfile, "tempdir", str(tmp_path))
    return home, free


def test_a_home_without_room_is_replaced_and_its_files_are_still_found(fix, small_home):
    spare = Path(fix("home", {"HOME": str(small_home[0])})[0]["HOME"])
    assert not (spare / ".cache").resolve().is_relative_to(small_home[0])
    assert [(spare / name).read_text() for name in (".netrc", ".cache/huggingface/token")] == ["login", "secret"]


def test_a_second_attempt_has_the_same_home_with_its_files(fix, small_home):
    for home in (str(small_home[0]), "/nowhere"):
        (saved := Path(fix("home", {"HOME": home})[0]["HOME"], "saved")).touch()
        assert Path(fix("home", {"HOME": home})[0]["HOME"], "saved").samefile(saved)


def test_a_second_attempt_compiles_in_the_same_folder_and_finds_no_lock_there(fix):
    first = fix("caches")[0]
    (extensions := Path(first["TORCH_EXTENSIONS_DIR"])).mkdir()
    (extensions / "lock").touch()
    assert fix("caches")[0] == first
    assert list(extensions.parent.iterdir()) == []


def test_it_stays_if_the_temporary_folder_has_no_room_either(fix, small_home):
    home, free = small_home
    free[None] = 100 * MIB
    assert fix("home", {"HOME": str(home)})[0] == {"HOME": str(home)}


@pytest.mark.parametrize(
    ("platform", "env", "has_a_cache", "cache"),
    [
        ("sagemaker", {}, False, "/dev/shm/rlboot-huggingface"),
        ("sagemaker", {"HF_HOME": "/mine"}, False, "/mine"),
        ("sagemaker", {}, True, None),
        ("slurm", {}, False, None),
    ],
)
def test_on_sagemaker_models_download_to_the_large_volume(
    fix, tmp_path, monkeypatch, platform, env, has_a_cache, cache
):
    monkeypatch.setattr(host, "local_temp", lambda: "/dev/shm")  # another file system than HOME's
    if has_a_cache:
        (tmp_path / ".cache/huggingface").mkdir(parents=True)
    assert fix("hub-cache", {"HOME": str(tmp_path), **env}, platform=platform)[0].get("HF_HOME") == cache


@pytest.mark.parametrize(("last_mount", "warnings"), [("tmpfs /tmp tmpfs rw", 1), ("/dev/sdb /tmp xfs rw", 0)])
def test_a_temporary_folder_in_ram_gets_a_warning(fix, tmp_path, monkeypatch, last_mount, warnings):
    (tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw\ntmpfs /tmp tmpfs rw\n{last_mount}\n")
    monkeypatch.setattr(host, "_MOUNTS", tmp_path / "mounts")
    fix("temp-folder")
    assert sum("is a tmpfs" in note for note in fix.notes) == warnings


def test_the_object_store_fits_shared_memory(fix):
    assert fix("object-store", shared_memory=64_000 * MIB)[1] == []
    assert fix("object-store", shared_memory=8192 * MIB)[1] == [f"--object-store-memory={6144 * MIB}"]


def test_verl_gets_the_cpus_that_its_placement_needs(fix):
    assert fix("cpus")[1] == ["--num-cpus=47"]
    assert fix("cpus", gpus=gpus(1))[1] == []


def test_rays_timeouts_follow_rlboots_and_the_users_own_stand(fix):
    env, _options = fix("ray-timeouts", {"RAY_grpc_keepalive_timeout_ms": "7"}, lost_timeout=600)
    assert 3 * int(env["RAY_health_check_failure_threshold"]) > 600
    assert env["RAY_grpc_keepalive_timeout_ms"] == "7"


def test_amds_variables_are_unset_on_an_nvidia_node(fix):
    env, _options = fix("visible-devices", {"ROCR_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"})
    assert env == {"CUDA_VISIBLE_DEVICES": "0"}


def test_a_long_temporary_folder_is_not_used_for_sockets(fix):
    spare = Path(fix("ray-folder", {"TMPDIR": "/scratch/" + "x" * 40})[0]["RAY_TMPDIR"])
    assert len(str(spare / "ray")) <= 32
    spare.rmdir()


def test_the_limit_on_open_files_is_raised(fix):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, before[1]))
    try:
        fix("open-files")
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == min(before[1], 65536)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_ray_starts_on_amd_with_no_list_of_devices_or_with_hips_alone(fix):
    lists = {"ROCR_VISIBLE_DEVICES": "0,1,2", "HIP_VISIBLE_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "2"}
    assert fix("visible-devices", lists, gpus=MI300)[0] == {}
    assert fix("visible-devices", lists, gpus=replace(MI300, subset=(2,)))[0] == {"HIP_VISIBLE_DEVICES": "2"}


@pytest.mark.parametrize(("driver", "is_used"), [("535.104", True), ("575.57", True), ("580.65", False), (None, False)])
def test_the_compatibility_libraries_are_only_for_an_older_driver(fix, tmp_path, driver, is_used):
    (folder := tmp_path / "opt/rlbake/cuda-compat").mkdir(parents=True)
    env, _options = fix("cuda-compat", {"LD_LIBRARY_PATH": "/mine"}, gpus=gpus(driver=driver))
    assert env["LD_LIBRARY_PATH"] == (f"{folder}:/mine" if is_used else "/mine")


def test_efa_is_used_when_the_node_has_it_and_the_image_has_the_plug_in(fix, tmp_path):
    efa_device(tmp_path, 0, vendor="0x15b3", model="0x101b")
    efa_device(tmp_path, 1, is_passed_in=False)
    assert fix("efa")[0] == {}
    assert fix.notes == []
    efa_device(tmp_path, 2)
    assert fix("efa")[0] == {}
    assert "1 EFA device, but the image has no plug-in" in fix.notes[0]
    (folder := tmp_path / "opt/amazon/ofi-nccl/lib64").mkdir(parents=True)
    (folder / "libnccl-net-ofi.so").touch()
    assert fix("efa")[0] == {"FI_PROVIDER": "efa", "NCCL_NET_PLUGIN": "ofi", "LD_LIBRARY_PATH": str(folder)}
    (folder / "libnccl-net.so").touch()
    assert fix("efa", {"FI_PROVIDER": "tcp"})[0] == {"FI_PROVIDER": "tcp", "LD_LIBRARY_PATH": str(folder)}


def test_rdma_that_cannot_be_used_gets_a_warning(fix, tmp_path, monkeypatch):
    limits = [(64 << 10, 8 << 20)]
    monkeypatch.setattr(gpu.resource, "getrlimit", lambda _kind: limits[-1])
    monkeypatch.setattr(gpu.resource, "setrlimit", lambda _kind, new: limits.append(new))
    monkeypatch.setattr(gpu, "_may_lock_any_amount", lambda: False)
    fix("rdma")
    assert fix.notes == []
    efa_device(tmp_path, 0, vendor="0x15b3", model="0x101b", is_passed_in=False)
    fix("rdma")
    assert "can open none" in fix.notes.pop()
    efa_device(tmp_path, 1, vendor="0x15b3", model="0x101b")
    fix("rdma")
    assert "only 8192 KiB can be locked" in fix.notes.pop()
    limits.append((64 << 10, -1))
    fix("rdma")
    assert (fix.notes, limits[-1]) == (["rdma: raised the limit on locked memory"], (-1, -1))


def test_aiter_gets_a_folder_that_it_can_build_in(fix, tmp_path, monkeypatch):
    for name in ("__init__.py", "jit/module_built.so", "jit/build/lock_module_killed"):
        (tmp_path / "aiter" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "aiter" / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert fix("aiter", gpus=MI300)[0] == {}
    assert list(tmp_path.glob("aiter/jit/build/*")) == []
    monkeypatch.setattr(os, "access", lambda path, _mode: path == "/tmp")
    spare = Path(fix("aiter", gpus=MI300)[0]["AITER_JIT_DIR"])
    assert [path.resolve() for path in spare.iterdir()] == [tmp_path / "aiter/jit/module_built.so"]
    shutil.rmtree(spare)

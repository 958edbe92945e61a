"""Fixes for a node's GPUs: which are visible, their driver, their network and their compiled kernels."""

import importlib.util
import os
import re
import resource
import shutil
import tempfile
from pathlib import Path

from rlboot.preflight.fixes.base import Change, Fix, local_temp, spare_folder
from rlboot.state import Attempt
from rlboot.system import network
from rlboot.system.gpus.amd import VISIBILITY
from rlboot.util.wording import count

ROOT = Path("/")
_CUDA_COMPAT = "opt/rlbake/cuda-compat"
_LEAST_LOCKED_MEMORY, _CAP_IPC_LOCK = 1 << 30, 14
_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TVM_FFI_CACHE_DIR": "tvm-ffi",
    "VLLM_CACHE_ROOT": "vllm",
    "SGLANG_CACHE_DIR": "sglang",
    "AITER_ROOT_DIR": "aiter",
}


def _visible_devices(attempt: Attempt) -> Change | None:
    gpus = attempt.node.facts.gpus
    if gpus.subset is not None:
        listed = ",".join(map(str, gpus.subset))
        others = tuple(name for name in VISIBILITY if name in attempt.env and name != "HIP_VISIBLE_DEVICES")
        return Change(f"HIP_VISIBLE_DEVICES={listed} is the one list that Ray reads", {VISIBILITY[1]: listed}, others)
    stray: tuple[str, ...]
    if attempt.node.settings.rehearse:  # Ray would hold the one logical GPU against any list
        stray, reason = VISIBILITY, "which cannot apply here"
    elif gpus.vendor == "amd":  # any list for the whole node clashes with those that Ray and verl set for a process
        stray, reason = VISIBILITY, f"and gave Ray {count(gpus.count, 'GPU')} in its place"
    else:  # Slurm can set AMD's variables on any node. verl refuses them beside NVIDIA's.
        stray, reason = VISIBILITY[:2] if gpus.count else (), "which cannot apply here"
    found = tuple(name for name in stray if name in attempt.env)
    return Change(f"unset {' and '.join(found)}, {reason}", unset=found) if found else None


def _cuda_compat(attempt: Attempt) -> Change | None:
    """Under a driver that is new enough, these libraries would be the older ones, and CUDA would refuse to start."""
    gpu, folder, branch = attempt.node.image.gpu, ROOT / _CUDA_COMPAT, attempt.node.facts.gpus.driver_branch
    has_own = "compat" in attempt.env.get("LD_LIBRARY_PATH", "")
    if not (gpu and 0 < branch < gpu.minimum_driver and folder.is_dir()) or has_own:
        return None
    note = f"driver {attempt.node.facts.gpus.driver} is older than {gpu.minimum_driver}, so CUDA loads from {folder}"
    return Change(f"{note}. That works on data-centre GPUs only", _library_path_with(folder, attempt))


def _efa(attempt: Attempt) -> Change | None:
    if not (attempt.node.image.gpu and attempt.node.facts.gpus.count and (devices := network.efa_devices(ROOT))):
        return None
    if not (plug_in := network.efa_plug_in(ROOT)):
        return Change(
            f"warning: this node has {count(devices, 'EFA device')}, but the image has no plug-in for NCCL, so traffic"
            " between nodes falls back to TCP, which is several times slower. Build the image with --efa"
        )
    wanted = {"FI_PROVIDER": "efa", **({"NCCL_NET_PLUGIN": "ofi"} if "ofi" in plug_in.name else {})}
    env = {name: value for name, value in wanted.items() if not attempt.env.get(name)}
    note = f"NCCL reaches {count(devices, 'device')} through {plug_in}"
    return Change(note, env | _library_path_with(plug_in.parent, attempt, last=True))


def _rdma(attempt: Attempt) -> Change | None:
    node = attempt.node
    if not (node.facts.gpus.count and (node.cluster.nodes or 1) > 1 and (devices := network.rdma_devices(ROOT))):
        return None
    if not any(devices.values()):
        return Change(
            f"warning: the host has {count(len(devices), 'RDMA device')}, and this container can open none, so traffic"
            " between nodes falls back to TCP. Pass --device /dev/infiniband --ulimit memlock=-1"
        )
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    if 0 <= hard < _LEAST_LOCKED_MEMORY and not _may_lock_any_amount():
        return Change(f"warning: only {hard // 1024} KiB can be locked, too little for RDMA. Pass --ulimit memlock=-1")
    return Change("raised the limit on locked memory") if soft != hard else None


def _may_lock_any_amount() -> bool:
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    return bool(capabilities and int(capabilities[1], 16) >> _CAP_IPC_LOCK & 1)


def _caches(attempt: Attempt) -> Change | None:
    unset = [name for name in _CACHES if not attempt.env.get(name)]
    if not attempt.node.image.gpu or not unset:
        return None
    folder = spare_folder(attempt, "cache", local_temp())
    shutil.rmtree(folder, ignore_errors=True)  # a compiler that was killed may have left a lock
    folder.mkdir(mode=0o700, exist_ok=True)
    return Change(f"kernels compile into {folder}, on this node", {name: f"{folder}/{_CACHES[name]}" for name in unset})


def _aiter(attempt: Attempt) -> Change | None:
    """aiter builds inside its own package. If that is read-only, each process would race to make a copy."""
    is_wanted = attempt.node.facts.gpus.vendor == "amd" and not attempt.env.get("AITER_JIT_DIR")
    if not (is_wanted and (package := importlib.util.find_spec("aiter")) and package.origin):
        return None
    own = Path(package.origin).with_name("jit")
    if os.access(own, os.W_OK):
        stale = list(own.glob("build/lock_*"))  # it would wait on them for ever
        for lock in stale:
            lock.unlink()
        return Change(f"removed {count(len(stale), 'lock')} of builds that never finished") if stale else None
    folder = Path(tempfile.mkdtemp(prefix="rlboot-aiter-", dir=local_temp()))
    for module in own.glob("*.so"):  # given a folder, it looks nowhere else for those that are built already
        (folder / module.name).symlink_to(module)
    return Change(f"{own} is read-only, so aiter builds in {folder}", {"AITER_JIT_DIR": str(folder)})


def _library_path_with(folder: Path, attempt: Attempt, *, last: bool = False) -> dict[str, str]:
    others = [path for path in attempt.env.get("LD_LIBRARY_PATH", "").split(":") if path]
    return {"LD_LIBRARY_PATH": ":".join([*others, str(folder)] if last else [str(folder), *others])}


FIXES = (
    Fix("visible-devices", "Leaves only the lists of visible devices that Ray and verl can follow.", _visible_devices),
    Fix("cuda-compat", "Loads NVIDIA's forward-compatibility libraries, if the driver is too old.", _cuda_compat),
    Fix("efa", "Points NCCL at a node's EFA devices, or warns that the image has no plug-in for them.", _efa),
    Fix("rdma", "Warns if a node cannot open the host's RDMA devices, or lock enough memory for them.", _rdma),
    Fix("caches", "Keeps compiled kernels on the node's own disk, where nodes cannot race.", _caches),
    Fix("aiter", "Gives AMD's aiter a folder that it can build in, with no stale lock.", _aiter),
)

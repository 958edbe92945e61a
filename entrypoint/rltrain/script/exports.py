"""What a script has changed since it started, and which of that belongs on other nodes too."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.script import Start
from rltrain.forks.stub import STUB

# A script that sets one of these has worked it out for the head.
_EACH_NODES_OWN = re.compile(
    r"(NCCL|GLOO|TP)_SOCKET_IFNAME|(VLLM_|SGLANG_)?HOST_IP|RAY_NODE_IP_ADDRESS|MASTER_(ADDR|PORT)"
    r"|[A-Z]+(_RT)?_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|(NODE_|LOCAL_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE"
    r"|SM_CURRENT_\w+|SLURM_(PROCID|NODEID|LOCALID)|SLURMD_NODENAME|(OMPI_COMM_WORLD|PMI|PET|SKYPILOT)_\w*RANK"
    r"|AWS_BATCH_JOB_NODE_INDEX|JOB_COMPLETION_INDEX|LWS_WORKER_INDEX|POD_(IP|NAME)"
)
# The shell's, rlboot's and Ray's own bookkeeping.
_NOISE = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOSTNAME|LINES|COLUMNS|PS\d|(SHELL|BASH)OPTS|BASH_FUNC_.*|RLBOOT_\w+|PYTHONBREAKPOINT"
    r"|RAY_(ADDRESS|API_SERVER_ADDRESS|AUTH_\w+|TMPDIR|RUNTIME_ENV_HOOK|JOB_CONFIG_JSON_ENV_VAR|CLIENT_MODE)"
)
# verl and the engines set these as they are imported, some by this node's GPUs. They count only if the script set them.
_LIBRARIES_OWN = re.compile(
    r"TORCH_CUDA_ARCH_LIST|LAZY_LEGACY_OP|RAY_ENABLE_UV_RUN_RUNTIME_ENV|PYTORCH_NVML_BASED_CUDA_CHECK"
    r"|TILELANG_CLEANUP_TEMP_FILES|TORCHINDUCTOR_COMPILE_THREADS|TRITON_CACHE_AUTOTUNING"
)
SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Exports:
    values: dict[str, str | None]  # None for one that was unset
    folder: str | None  # None if the script has stayed where it started
    withheld: list[str]  # changed too, but each node has its own

    @classmethod
    def since(cls, start: Start) -> "Exports":
        names = sorted(name for name in {*start.env, *os.environ} if not _NOISE.fullmatch(name))
        changed = [name for name in names if os.environ.get(name) != start.env.get(name)]
        at_exec = os.fsdecode(Path("/proc", os.environ.get(STUB, "self"), "environ").read_bytes())
        changed = [name for name in changed if not _LIBRARIES_OWN.fullmatch(name) or f"{name}=" in at_exec]
        withheld = [name for name in changed if _EACH_NODES_OWN.fullmatch(name)]
        values = {name: os.environ.get(name) for name in changed if name not in withheld}
        return cls(values, None if (folder := os.getcwd()) == start.folder else folder, withheld)  # noqa: PTH109

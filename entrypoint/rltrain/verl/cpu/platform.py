"""The CPU as one of verl's platforms. Ray sees one logical GPU on each node, and Gloo replaces NCCL."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import psutil
import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry


def is_training_worker() -> bool:
    return "WG_BACKEND" in os.environ  # verl sets it for the members of a worker group


def _ignore(*_arguments: object, **_options: object) -> None:
    """For requests that only a GPU can act on."""


class _CpuAsDevice:
    """`torch.cpu`, with the parts of `torch.cuda` that verl calls on every platform."""

    empty_cache = _ignore

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.cpu, name)

    def get_device_name(self, _device: object = None) -> str:
        return "CPU"

    def get_rng_state(self) -> Any:
        return torch.get_rng_state()

    def set_rng_state(self, state: Any) -> None:
        torch.set_rng_state(state)

    def mem_get_info(self, _device: object = None) -> tuple[int, int]:
        host = psutil.virtual_memory()
        return host.available, host.total

    def memory_allocated(self, _device: object = None) -> int:
        return int(psutil.Process().memory_info().rss)

    max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    vendor_name = "rehearsal"
    device_name = "cpu"
    device_module = _CpuAsDevice()

    cudart = empty_cache = profiler_start = profiler_stop = _ignore
    set_allocator_settings = set_device = synchronize = _ignore

    def communication_backend_name(self) -> str:
        # verl is about to ask torch for "cpu:gloo,cpu:gloo", which torch refuses. It leaves an existing group alone.
        if is_training_worker() and not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        return "gloo"

    def current_device(self) -> str:
        return "cpu"  # not an index: Tensor.to() reads a number as a CUDA device

    def device_count(self) -> int:
        return 1

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def is_available(self) -> bool:
        return True

    def is_ipc_supported(self) -> bool:
        return False

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()

    def ray_noset_envvars(self) -> list[str]:
        return []

    def ray_resource_name(self) -> str:
        return "GPU"  # verl counts a cluster's capacity in "GPU" or "NPU", and nothing else

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

"""Python imports this at its start. It sends a process's arithmetic to where the simulated GPU can do it."""

import importlib
import os
import sys
from typing import Any


def _add_kernels(cuda: Any) -> None:
    cuda._lazy_call(lambda: importlib.import_module("simulated_kernels").install())  # when CUDA is first used


def _take_trls_log_probs_from_torch(kernels: Any) -> None:
    kernels._TRITON_AVAILABLE = kernels._MM_OUT_DTYPE = False


def _take_sglangs_norms_from_operators(kernels: Any) -> None:
    kernels._has_flashinfer = False  # FlashInfer's have a CUDA runtime of their own linked in


# For a module and a name in it: what to do once that name is defined.
_WAITING = {
    ("torch.cuda", "_lazy_call"): _add_kernels,
    ("trl.kernels.chunked_logprob", "_TRITON_AVAILABLE"): _take_trls_log_probs_from_torch,
    ("sgl_kernel.elementwise", "_has_flashinfer"): _take_sglangs_norms_from_operators,
}


class _Watcher:
    """A finder that finds nothing. Each import only gives it a chance to look."""

    def find_spec(self, *_arguments: object) -> None:
        for module, name in list(_WAITING):
            if hasattr(sys.modules.get(module), name) and (action := _WAITING.pop((module, name), None)):
                action(sys.modules[module])
        if add_engine_kernels := getattr(sys.modules.get("simulated_kernels"), "add_engine_kernels", None):
            add_engine_kernels()


sys.meta_path.insert(0, _Watcher())
os.environ["VERL_DISABLE_FLASH_ATTN_CE"] = "1"  # verl then takes its log probs from torch, too

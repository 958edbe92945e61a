"""Compile FlashInfer's attention for SGLang, which every node of every job would otherwise do on paid GPUs."""

import importlib.metadata
import os
import shutil
from pathlib import Path

# A job loads these whatever its GPU, so they must run on all: Ampere and Ada, Hopper, and through PTX any later one.
os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "8.0"
os.environ["FLASHINFER_EXTRA_CUDAFLAGS"] = (
    "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90"
)
os.environ["MAX_JOBS"] = str(min(8, os.cpu_count() or 1))  # each takes about 2 GB

import torch
from flashinfer.jit import gen_batch_decode_module, gen_batch_prefill_module

_HEAD_SIZE = 128  # that of nearly every model from 1.5B up
# The types of queries, cache, output and indices; the head sizes; and no position encoding, window or cap.
_PLAIN = (*[torch.bfloat16] * 3, torch.int32, _HEAD_SIZE, _HEAD_SIZE, 0, False, False)

if __name__ == "__main__":
    files = importlib.metadata.files("flashinfer-python") or ()
    (record,) = (Path(file.locate()) for file in files if file.name == "RECORD")
    for module in (gen_batch_decode_module(*_PLAIN), gen_batch_prefill_module("fa2", *_PLAIN, False)):
        module.build(verbose=False)
        module.aot_path.parent.mkdir(parents=True)
        shutil.copy(module.jit_library_path, module.aot_path)
        with record.open("a") as listed:  # so that installing another FlashInfer removes it
            listed.write(f"{module.aot_path.relative_to(record.parent.parent)},,\n")

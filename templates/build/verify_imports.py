"""verify_imports.py MODULE...: import each module, on a machine that has no GPU driver."""

import ctypes
import importlib
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if cuda_home := os.environ.get("CUDA_HOME"):
        ctypes.CDLL(str(Path(cuda_home, "lib64/stubs/libcuda.so")), ctypes.RTLD_GLOBAL)
    for module in sys.argv[1:]:
        importlib.import_module(module)
        print("imported", module, flush=True)

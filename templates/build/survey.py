"""Say what an image's Python has, for `rlbake adopt`. That Python may be older than rlboot needs."""

import importlib.util
import json
import os
import sys

if __name__ == "__main__":
    modules = [name for name in ("ray", "torch", "verl", "vllm", "sglang") if importlib.util.find_spec(name)]
    found = {"python": sys.executable, "version": sys.version_info[:2], "modules": modules}
    if "torch" in modules:
        import torch

        found.update(cuda=torch.version.cuda, hip=torch.version.hip)
        if torch.version.cuda or torch.version.hip:
            found.update(kernels=(getattr(torch._C, "_cuda_getArchFlags", str)() or "").split())
    # One write, between two copies of the caller's marker, so that other output cannot get into it.
    os.write(1, ("\n" + sys.argv[1] + json.dumps(found) + sys.argv[1] + "\n").encode())

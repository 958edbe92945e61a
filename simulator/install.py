"""install.py MODEL GPUS: build simulated GPUs for this image's CUDA, and print the variables that lead to them."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

_HERE = Path(__file__).resolve().parent
_DRIVER = "580.95.05"
# MEBIBYTES is what CUDA offers of the GPU's memory.
_MODELS = {
    "l40s": {"MEBIBYTES": 45460, "MAJOR": 8, "MINOR": 9, "PROCESSORS": 142, "SHARED_MEMORY": 100 << 10},
    "h100": {"MEBIBYTES": 81000, "MAJOR": 9, "MINOR": 0, "PROCESSORS": 132, "SHARED_MEMORY": 228 << 10},
}
_TOOLKIT = "lib(?:cudart|cublas|cublasLt|nccl)"
_DRIVERS_LIBRARIES = ["libcuda.so.1", "libnvidia-ml.so.1"]
_SUCCESS, _NVML_NOT_SUPPORTED = 0, 3


def _loaded(name: str) -> list[Path]:
    """The libraries that came with torch, wherever this image keeps them."""
    return sorted({Path(path) for path in re.findall(rf"/\S*/{name}\.so\S*", Path("/proc/self/maps").read_text())})


def _headers() -> list[Path]:
    """The runtime's own come first, since the layout of its structures changes. Triton's fill in what a wheel lacks."""
    folders = [library.parents[1] / "include" for library in _loaded("libcudart")]
    return [*folders, Path(torch.__file__).parents[1] / "triton/backends/nvidia/include"]


def _names(pattern: bytes, texts: Iterable[bytes]) -> set[str]:
    return {name.decode() for text in texts for name in re.findall(pattern, text)}


def _other_functions() -> str:
    """In assembly, a weak definition of every function that a caller may look for."""
    exports = subprocess.check_output(["nm", "-D", "--defined-only", *_loaded(_TOOLKIT)])
    headers = [file.read_bytes() for folder in _headers() for file in folder.glob("cuda.h")]
    succeed = _names(rb" [TW] ((?:_*cu|nccl)\w+)", [exports]) | _names(rb"\bcu[A-Z]\w+", headers)
    unsupported = _names(rb"\bnvml[A-Z]\w+", map(Path.read_bytes, _loaded("libc10_cuda")))
    lines = []
    for names, result in ((succeed, _SUCCESS), (unsupported, _NVML_NOT_SUPPORTED)):
        lines += [*(f".weak {name}; .type {name},@function; {name}:" for name in names), f"movl ${result},%eax; ret"]
    return "\n".join([*lines, '.section .note.GNU-stack,"",@progbits\n'])


def _build(library: Path, *arguments: object) -> None:
    subprocess.check_call(["gcc", "-O1", "-w", "-shared", "-fPIC", *map(str, arguments), "-o", library])


def _build_libraries(folder: Path, macros: Mapping[str, object]) -> None:
    (others := folder / "others.s").write_text(_other_functions())
    flags = [
        *(f"-D{name}={json.dumps(value)}" for name, value in macros.items()),
        *(f"-I{each}" for each in _headers()),
    ]
    _build(simulator := folder / "simulator.so", *flags, "-Wl,-Bsymbolic", *_HERE.glob("cuda/*.c"), others)
    # Each of NVIDIA's libraries gives way to an empty one of the same name, which loads the simulator.
    names = [re.sub(r"(\.so\.\d+).*", r"\1", each.name) for each in _loaded(_TOOLKIT)] + _DRIVERS_LIBRARIES
    for name in names:
        _build(folder / name, f"-Wl,-soname,{name},--default-symver,--no-as-needed", simulator)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")  # Triton links against it
    paths = ",".join(f'"{folder / name}"' for name in names)
    _build(folder / "redirect.so", "-nostdlib", f"-DLIBRARIES={paths}", _HERE / "redirect.c")


def install(folder: Path, model: str, gpus: int) -> dict[str, str]:
    name, sizes = f"NVIDIA {model.upper()} (simulated)", _MODELS[model]
    _build_libraries(folder, {"MODEL": name, "DRIVER": _DRIVER, "FOLDER": str(folder), "GPUS": gpus, **sizes})

    rows = "".join(f"GPU-{gpu}, {_DRIVER}, {sizes['MAJOR']}.{sizes['MINOR']}, {name}\\n" for gpu in range(gpus))
    answers = f"*memory.total*) yes {sizes['MEBIBYTES']} | head -n {gpus} ;; *) printf '{rows}' ;;"
    (folder / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$*" in {answers} esac\n')
    (folder / "nvidia-smi").chmod(0o755)

    first = {"PATH": folder, "LD_LIBRARY_PATH": folder, "PYTHONPATH": _HERE / "python"}
    return {
        **{variable: f"{path}:{os.environ.get(variable, '')}".rstrip(":") for variable, path in first.items()},
        "LD_AUDIT": str(folder / "redirect.so"),
        "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=65536",  # with LD_AUDIT, Ray's jemalloc finds no room
    }


if __name__ == "__main__":
    if not (_loaded("libcudart") and hasattr(torch.library, "get_kernel")):
        sys.exit(f"the simulator needs torch 2.9 or later, built for CUDA. This is {torch.__version__}")
    if not shutil.which("gcc"):
        sys.exit("the image has no gcc, which the simulator needs, as Triton does on a real GPU")
    print(json.dumps(install(Path(tempfile.mkdtemp(prefix="simulator-")), sys.argv[1], int(sys.argv[2]))))

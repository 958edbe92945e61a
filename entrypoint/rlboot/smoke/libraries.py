"""Find shared libraries that something links to, and that the image does not have."""

import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlboot.smoke.base import FailedError
from rlboot.specs.image import distribution, import_path
from rlboot.system import network
from rlboot.util.wording import count, listing

_DRIVER_LIBRARIES = frozenset({"libcuda.so.1", "libnvidia-ml.so.1"})
_EXTRA_PACKAGES = ("triton", "sglang-kernel", "torch-memory-saver")
_FOR_CUDA_12 = re.compile(r"torch_memory_saver_hook_mode_[a-z]+(_cu12)?\.abi3\.so")  # its wheel has CUDA 12 and 13
_LIBRARY = re.compile(r".*\.so(\.[0-9.]+)?")


def resolve(packages: Sequence[str]) -> str:
    found = filter(None, map(distribution, (*packages, *_EXTRA_PACKAGES)))
    files = [Path(str(file.locate())) for each in found for file in each.files or [] if _LIBRARY.fullmatch(file.name)]
    if any("_cu13." in file.name for file in files):
        files = [file for file in files if not _FOR_CUDA_12.fullmatch(file.name)]
    # conda-forge's flash-attn lists optional extensions that come in other packages.
    return check([*filter(Path.exists, files), *filter(None, [network.efa_plug_in(Path("/"))])], import_path())


def check(files: Sequence[Path], packages_folders: Iterable[str]) -> str:
    """A library in any package counts as present, since extensions rely on others, such as torch, to load it first."""
    in_packages = {path.name for folder in packages_folders for path in Path(folder).rglob("lib*.so*")}
    problems = []
    for file in files:
        linked = subprocess.run(["ldd", file.resolve()], capture_output=True, text=True, errors="replace")
        missing = set(re.findall(r"^\s*(\S+) => not found", linked.stdout, re.MULTILINE))
        missing |= set(re.findall(r"version `(\S+)' not found", linked.stdout + linked.stderr))
        loaded_before = set() if "preload" in file.name else in_packages
        if missing := missing - _DRIVER_LIBRARIES - loaded_before:
            problems.append(f"{file.name} needs {listing(sorted(missing), 3)}")
    if problems:
        raise FailedError(listing(problems))
    return f"no library is missing for {count(len(files), 'shared object')}"

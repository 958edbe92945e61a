"""The static tier: the checks of an image that need no cluster and no GPU."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlboot import probes
from rlboot.smoke import libraries
from rlboot.smoke.base import Check, FailedError, output_of
from rlboot.specs.gpus import runs_on
from rlboot.specs.image import GpuSupport, Image, distribution, import_path
from rlboot.specs.pins import read_pins
from rlboot.util.wording import count, listing

_LOCKS = Path("/opt/rlbake/locks")
_CHANGED_BY_THE_USER = Path("/opt/rlbake/changed.lock")
_TORCH_ARCHITECTURES = "import torch; print(torch._C._cuda_getArchFlags())"


def checks(image: Image) -> Iterator[Check]:
    """An adopted image has no lock and no target GPUs, so it gets fewer checks."""
    yield Check("imports", lambda: imports(image.imports))
    if locks := sorted(_LOCKS.glob("*.lock")):
        yield Check("versions", lambda: versions([*locks, *filter(Path.exists, [_CHANGED_BY_THE_USER])]))
    if (gpu := image.gpu) and gpu.made_for:
        yield Check("architectures", lambda: architectures(gpu))
        yield Check("compiler", lambda: compiler(gpu.made_for))
    yield Check("libraries", lambda: libraries.resolve(image.packages))


def imports(modules: Sequence[str]) -> str:
    output_of([*probes.command("imports"), *modules])
    return f"{count(len(modules), 'module')}: {listing(list(dict.fromkeys(m.partition('.')[0] for m in modules)))}"


def versions(locks: Sequence[Path]) -> str:
    """If two locks pin one package, the later lock wins."""
    wanted = {pin.name: pin.version for lock in locks for pin in read_pins(lock)}
    found = {name: installed.version if (installed := distribution(name)) else "missing" for name in wanted}
    # A local version, as in 1.0+cu130, only says how the same release was built.
    if drift := [n for n in wanted if wanted[n] not in (found[n], found[n].partition("+")[0])]:
        raise FailedError(listing([f"{name} is {found[name]}, not {wanted[name]}" for name in drift]))
    return f"{count(len(wanted), 'package')} at the locked version"


def architectures(gpu: GpuSupport) -> str:
    built = {pattern: _machine_code_in(pattern) for pattern in gpu.libraries}
    built = built or {
        "torch": set(re.findall(r"gfx\w+|sm_\w+", output_of([sys.executable, "-c", _TORCH_ARCHITECTURES])))
    }
    for library, kernels in built.items():
        for wanted in gpu.made_for:
            if not any(runs_on(kernel, wanted) for kernel in kernels):
                raise FailedError(
                    f"{library} has no code for {wanted}, only for: {listing(sorted(kernels)) or 'nothing'}"
                )
    return f"{listing([re.split(r'[/.]', library)[0] for library in built])} can run on {listing(gpu.made_for)}"


def compiler(made_for: Sequence[str]) -> str:
    output_of([*probes.command("compiler"), *made_for])
    return f"a kernel compiles and links for {listing(made_for)}"


def _machine_code_in(pattern: str) -> set[str]:
    cuobjdump = next(_installed("triton/backends/nvidia/bin/cuobjdump"), "cuobjdump")
    listings = [output_of([str(cuobjdump), "--list-elf", str(file)], show=False) for file in _installed(pattern)]
    return set(re.findall(r"\.(sm_\w+)\.cubin", "".join(listings)))


def _installed(pattern: str) -> Iterator[Path]:
    return (path for folder in import_path() for path in Path(folder).glob(pattern))

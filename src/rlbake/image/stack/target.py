"""A project and its lock as a target, which builds like any of ours."""

import re

from rlbake.image import locks, targets
from rlbake.image.stack import indexes, solve
from rlbake.image.stack.knowledge import known
from rlbake.image.stack.lock import Lock
from rlbake.image.stack.project import Project
from rlbake.image.targets import Gpu, Python, Target
from rlboot.specs.pins import Pin


def of(project: Project, lock: Lock, *, has_flash_attn: bool) -> Target:
    ours, cuda = targets.find(targets.DEFAULT), known().of_cuda(lock.cuda) or known().cuda[0]
    versions = ({solve.FLASH_ATTN: "0"} if has_flash_attn else {}) | lock.versions
    versions = solve.versions_with_own_verl(project, versions)
    trainer, engine = (next((n for n in names if n in versions), None) for names in (known().trainers, known().engines))
    # A second trainer or engine is only some package's dependency, and need not work.
    unused = {*known().trainers, *known().engines} - {trainer, engine}
    used = {name: version for name, version in versions.items() if name not in unused}
    rules = known().rules_for(used)
    pins = {layer: [pin for pin in lock.pins if ours.layer_of(pin.name) == layer] for layer in ours.layers}
    others = {
        locks.CONDA: lock.conda,
        locks.CONDA_EXTENSIONS: lock.conda_extensions,
        locks.CUDA_COMPAT: lock.cuda_compat,
        locks.CUDA_TOOLKIT: lock.cuda_toolkit,
    }
    parts = [f"{name} {used[name]}" for name in (trainer, engine, "torch") if name]
    return Target(
        name=project.file.name,
        description=f"{', '.join(parts)} on CUDA {lock.cuda}",
        hardware=ours.hardware,
        verified="rendered",
        template=ours.template,
        base=cuda.base,
        trainer=trainer,
        engine=engine,
        headline=[name for name in known().headline if name in used],
        apt=ours.apt,
        imports=[module for rule in rules for module in rule.imports],
        gpu=Gpu(
            **cuda.model_dump(include={"minimum_driver", "compat", "oldest_driver", "kernels", "toolkit"}),
            vendor="nvidia",
            made_for=ours.gpu.made_for if ours.gpu else [],
            libraries=[pattern for rule in rules for pattern in rule.libraries],
        ),
        python=Python(
            version=lock.python,
            requirements=[],
            conda_extensions=[Pin.parse(line).name for line in lock.conda_extensions],
            direct=[_requirement(line, project) for line in lock.direct],
            layers={layer: patterns for layer, patterns in ours.python.layers.items() if pins[layer]},
        ),
        stack=targets.Stack(
            locks=pins | {name: [*map(Pin.parse, lines)] for name, lines in others.items()},
            indexes=indexes.variables(project),
            brings_verl=bool(project.verl),
        ),
    )


def _requirement(line: str, project: Project) -> str:
    """The file's URL, held to the locked commit or hash."""
    name, number, kind, digest = re.split(r"==\S+ --url=| --|=", line)
    place, _, fragment = project.all_urls[int(number)].partition("#")
    options = re.findall(r"subdirectory=[^&]+", fragment)
    if kind == "commit":
        place = re.sub(r"(://[^/]*/[^@]*)(@.*)?", rf"\1@{digest}", place)
    else:
        options.append(f"sha256={digest}")
    return f"{name} @ {place}{'#' * bool(options)}{'&'.join(options)}"

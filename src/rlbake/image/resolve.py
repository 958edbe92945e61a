"""Resolve a target's image.toml into its locks."""

from dataclasses import replace
from pathlib import Path

from rlbake.image import conda, locks, targets
from rlbake.image.targets import BasePackages, Target, Tools
from rlbake.image.wheels import Resolver
from rlboot.specs.pins import Pin


def resolve(target: Target, *, upgrade: bool) -> dict[str, list[Pin]]:
    """The pins of each lock, by its path. Versions already locked stay, where they still fit, unless `upgrade`."""

    def locked(owner: Target | Tools, *names: str) -> list[Pin]:
        return [pin for name in names if locks.exists(owner, name) for pin in locks.read(owner, name)]

    def preferred(*names: str) -> list[Pin]:
        """The versions of the target that this one extends come last, and win, so that the two share layers."""
        shared = locked(targets.find(target.extends), *names) if target.extends and not target.python.base else []
        return [*([] if upgrade else locked(target, *names)), *shared]

    python, tools = target.python, targets.tools()
    resolver = Resolver(python.version, python.exclude, python.overrides)
    resolved: dict[str, list[Pin]] = {layer: [] for layer in target.layers}
    if python.base:
        resolved[locks.BASE], packages = _on_top_of(python.base, target, resolver, preferred(*target.layers))
    else:
        conda_files = [Path(pin.line.split()[0]).name for pin in {p.name: p for p in preferred(locks.CONDA)}.values()]
        interpreter = conda.solve_for_image([f"python {python.version}.*", *python.conda], conda_files)
        resolved[locks.CONDA] = [conda.pin(record) for record in interpreter]
        packages = resolver.solve(python.requirements, preferred(*target.layers))
    for pin in packages:
        resolved[target.layer_of(pin.name)].append(pin)
    if python.from_source:
        resolved[locks.FROM_SOURCE] = Resolver(python.version).sources(python.from_source)
    if python.conda_extensions:
        resolved[locks.CONDA_EXTENSIONS] = [conda.pin(conda.newest(s, "linux-64")) for s in python.conda_extensions]
    if target.gpu and target.gpu.compat:
        resolved[locks.CUDA_COMPAT] = [conda.pin(conda.newest(target.gpu.compat, "linux-64"))]
    return {target.lock_path(lock): pins for lock, pins in resolved.items()} | {
        tools.lock_path(lock): Resolver(tools.python).solve(wanted, [] if upgrade else locked(tools, lock))
        for lock, wanted in tools.locks.items()
    }


def _on_top_of(base: BasePackages, target: Target, uv: Resolver, locked: list[Pin]) -> tuple[list[Pin], list[Pin]]:
    """The base's expected packages, and those to install: the target's dependencies, and any that change version."""
    uv = replace(uv, exclude=[*uv.exclude, *(name for name in base.hip_builds if name != target.engine)])
    as_built = replace(uv, overrides=()).solve(base.requirements, [], before=base.built)
    held = [pin for pin in as_built if pin.name != target.engine]
    together = uv.solve([*base.requirements, *target.python.requirements], [*locked, *held])
    needed = {pin.name for pin in uv.solve(target.python.requirements, together)}
    unmoved = {pin.requirement for pin in held if pin.name not in needed}
    return held, [pin for pin in together if pin.name != target.engine and pin.requirement not in unmoved]

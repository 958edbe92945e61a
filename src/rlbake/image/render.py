"""Turn a target into its Dockerfile. Nothing is looked up here: all pins are data."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import asdict
from fnmatch import fnmatch

from rlbake import jinja
from rlbake.image import locks, staged, targets
from rlbake.image.extras import Extras, packages
from rlbake.image.targets import Target
from rlboot import __version__
from rlboot.specs.image import Image
from rlboot.util.records import decode


def dockerfile(target: Target, extras: Extras | None = None, *, packs_rlboot: bool = False) -> str:
    """With `packs_rlboot`, the image lacks rlboot, and the stage `rlboot-layer` has that as an archive."""
    extras = extras or Extras()
    return template(
        f"{target.template}.Dockerfile.j2",
        target=target,
        extras=extras,
        tools=targets.tools(),
        staged=staged,
        downloads=staged.downloads(extras),
        copies=staged.copies(extras),
        held=held(target, extras),
        package_locks=[n for n in locks.of_packages(target) if not (extras.flash_attn and n == locks.CONDA_EXTENSIONS)],
        conda_locks=[name for name in locks.names(target) if name not in locks.of_packages(target)],
        trims={layer: _trims(target, layer) for layer in target.layers},
        imports=[name for name in target.imports if not (_lacks_verl(target) and name.startswith("verl."))],
        proofs=["imports", *["compiler"] * bool(target.gpu and target.gpu.vendor == "nvidia")],
        packs_rlboot=packs_rlboot,
        rehearses=bool(target.trainer),
        python="python3",
        manifest=manifest(_described(target, extras)),
        environment=target.env,
        labels=_labels(target, extras),
    )


def template(name: str, /, **values: object) -> str:
    return jinja.render(name, {"shell": _shell, "quoted": _quoted}, version=__version__, **values)


def manifest(image: Image) -> str:
    """What the image tells rlboot about itself."""
    return json.dumps(asdict(image))


def held(target: Target, extras: Extras) -> list[str]:
    """The packages that extras may not change, as patterns: compiled ones, and headline ones not asked for."""
    python = target.python
    layered = [pattern for patterns in python.layers.values() for pattern in patterns]
    compiled = python.base.hip_builds if python.base else [*layered, *(s.split()[0] for s in python.conda_extensions)]
    compiled = [*compiled, *(packages.name_of(wanted) or "" for wanted in python.from_source)]
    return sorted({*compiled, *(name for name in target.headline if name not in _asked_for(extras))})


def _lacks_verl(target: Target) -> bool:
    """Until the layer of the user's verl, which has a proof of its own."""
    return bool(target.stack and target.stack.brings_verl)


def _trims(target: Target, layer: str) -> list[str]:
    """Arguments for templates/build/trim. A file stays in its layer unless the step that installs it removes it."""
    installed, python = {pin.name for pin in locks.read(target, layer)}, target.python
    return [
        f"{verb}={pattern}"
        for verb, rules in (("remove", python.remove), ("strip", python.strip))
        for package, patterns in rules.items()
        if package in installed
        for pattern in patterns
    ]


def _asked_for(extras: Extras) -> set[str | None]:
    replaced = {"verl": extras.verl, "flash-attn": extras.flash_attn}
    return {*map(packages.name_of, extras.pip), *(name for name, own in replaced.items() if own)}


def _shell(words: str | Iterable[str]) -> str:
    return shlex.join([words] if isinstance(words, str) else words)


def _quoted(text: str) -> str:
    """As a value of ENV or LABEL."""
    return '"' + re.sub(r'(["$\\])', r"\\\1", text) + '"'


def _described(target: Target, extras: Extras) -> Image:
    about = target.model_dump(include={"trainer", "engine", "gpu"})
    # The user's verl may be laid out in another way.
    imports = [name for name in target.imports if not (extras.verl and name.startswith("verl.")) or "main_" in name]
    return decode(Image, {**about, "target": target.name, "packages": target.headline, "imports": imports})


def _labels(target: Target, extras: Extras) -> dict[str, str]:
    """A version gets a label only if the build guarantees it."""
    kept = held(target, extras)
    versions = {
        name: version
        for name, version in locks.locked_versions(target).items()
        if name == "python" or any(fnmatch(name, pattern) for pattern in kept)
    }
    if extras.flash_attn:
        versions.pop("flash-attn", None)
    return {
        "org.opencontainers.image.title": target.repository,
        "org.opencontainers.image.description": target.description,
        "rlbake.target": target.name,
        **({"rlbake.gpu": target.gpu.vendor} if target.gpu else {}),
        **({"rlbake.trainer": target.trainer or ""} if target.stack else {}),  # for `submit`, which has no such target
        **{f"rlbake.version.{name}": version for name, version in versions.items()},
        **({"rlbake.version.efa": targets.tools().efa.version} if extras.efa else {}),
        **({"rlbake.verl.commit": extras.verl.commit or "unknown"} if extras.verl else {}),
        **{f"rlbake.model.{model.name}": model.commit or "local" for model in extras.models},
        **{f"rlbake.dataset.{dataset.name}": dataset.commit or "local" for dataset in extras.datasets},
    }

"""A verl of the user's own, which may be too old for the image's libraries. Only importing it will tell."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rltrain.verl import user_code
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.source import SUPPORTED_VERSION, Verl
from rltrain.verl.trial import imports, process

_SECONDS = 120
_RL_TRAINER = re.compile(r"verl\..+\.(main|main_ppo\w*|\w+_main)")
_FIX = (
    "Build an image from the versions that it needs, with `rlbake build --stack requirements.txt`."
    " Or add what it lacks with `--pip`, or use `rlbake adopt` on an image that it works in."
)


def problems(verl: Verl, cluster: ClusterView, program: str, arguments: Sequence[str]) -> Iterator[Finding]:
    """`program` is the trainer's module or file. Its arguments are read as text, since they may not compose."""
    if cluster.nodes or not _is_own(verl):
        return
    trainer = _module(verl, program)
    first = trainer if _has(verl, trainer) else "verl"
    modules = [first, *(() if "sft" in trainer else _workers(verl, arguments))]
    results, ending = process.run(partial(imports.attempt, str(verl.folder.parent), modules), {}, _SECONDS)
    subject = f"The verl in {verl.folder}"
    for module, failed in zip(modules, results, strict=False):
        if not failed:
            continue
        message = f"{subject} cannot import {module}: {failed.quoted(os.environ)}."
        if failed.need:
            yield Finding(NOT_CHECKED, f"{message} It may need {failed.need}, which `check` lacks.")
        elif cluster.supplier:
            yield Finding(NOT_CHECKED, f"{message} It may work with what {cluster.supplier} brings.")
        else:
            # Another main may have workers of its own.
            is_loaded = module == first or bool(_RL_TRAINER.fullmatch(trainer))
            is_certain = is_loaded and (failed.is_in_the_code or failed.is_the_users)
            yield problem(message, _FIX, "missing-module" if failed.missing_module else None, is_certain=is_certain)
    if ending:
        yield Finding(NOT_CHECKED, f"{subject} did not finish importing: it {ending}.")


def _is_own(verl: Verl) -> bool:
    """`rlbake build --verl` installs one in the place of the image's."""
    with suppress(OSError):
        return not user_code.is_installed(verl.folder) or verl.version != SUPPORTED_VERSION
    return True


def _module(verl: Verl, program: str) -> str:
    if program.endswith(".py") and (path := Path(program).resolve()).is_relative_to(folder := verl.folder.resolve()):
        return ".".join(("verl", *path.relative_to(folder).with_suffix("").parts))
    return program


def _workers(verl: Verl, arguments: Sequence[str]) -> list[str]:
    """Where no argument chooses, verl has always taken FSDP and vLLM, unless the user's YAML says otherwise."""
    text = " ".join(arguments)
    has_own_yaml = re.search(r"(^| )(--config-|-c[npd]\b|config=)", text)
    engines = re.findall(r"rollout\.name=\W?([a-z]+)", text) or ["" if has_own_yaml else "vllm"]
    is_fsdp = not (find_spec("megatron") and (has_own_yaml or "megatron" in text))
    # Versions that have both choose by a setting.
    workers = [name for name in ("verl.workers.fsdp_workers", "verl.workers.engine_workers") if _has(verl, name)]
    rollout = f"verl.workers.rollout.{engines[-1]}_rollout"
    return workers * (is_fsdp and len(workers) == 1) + [rollout] * _has(verl, rollout)


def _has(verl: Verl, module: str) -> bool:
    package, *parts = module.split(".")
    path = verl.folder.joinpath(*parts)
    return package == "verl" and (path.is_dir() or path.with_suffix(".py").is_file())

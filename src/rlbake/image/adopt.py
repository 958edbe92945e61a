"""Add rlboot to an image that rlbake did not build."""

import json
import re
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rlbake import daemon
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import base, build, context, render
from rlbake.image.extras import Extras
from rlbake.image.network import HostNetwork
from rlbake.paths import ROOT
from rlbake.process import call
from rlboot.specs.image import GpuSupport, Image
from rlboot.util.records import decode

NAME = "adopted"
_OLDEST_PYTHON = (3, 10)
_ENGINES = ("vllm", "sglang")
_DRIVER_FOR_CUDA = {"11": 450, "12": 525, "13": 580}


@dataclass(frozen=True)
class Survey:
    """What templates/build/survey.py finds."""

    python: str
    version: tuple[int, ...]
    modules: tuple[str, ...]
    cuda: str | None = None
    hip: str | None = None
    kernels: tuple[str, ...] = ()


def adopt(reference: str, options: build.Options) -> build.Built:
    client, network = daemon.connect(), HostNetwork.detect()
    image = base.ensure(client, reference, network)
    survey = _survey(image)
    entrypoint = client.images.get(image).attrs["Config"].get("Entrypoint") or []
    if entrypoint and not entrypoint[0].endswith("rlboot"):
        say(f"rlboot replaces the entrypoint, {entrypoint[0]}. The job must now do any setup that it did.", "yellow")
    with tempfile.TemporaryDirectory() as folder:
        context.stage_own(dockerfile(image, survey), Path(folder))
        return build.from_context(client, Path(folder), NAME, {"BASE": image}, network, options)


def dockerfile(image: str, survey: Survey) -> str:
    described = _described(survey)
    return render.template(
        "adopt.Dockerfile.j2",
        extras=Extras(base=image),
        python=survey.python,
        rehearses="verl" in survey.modules,
        manifest=render.manifest(described),
        package_locks=[],
        conda_locks=[],
        proofs=[],
        environment={},
        labels={"rlbake.target": NAME, **({"rlbake.gpu": described.gpu.vendor} if described.gpu else {})},
    )


def _survey(image: str) -> Survey:
    """Runs as the image's own user, in its own environment, with no network."""
    script, surveys, error_output = (ROOT / "templates/build/survey.py").read_text(), [], ""
    marker = secrets.token_hex(16)  # new each time, so nothing else that the image prints can pass for the answer
    for python in ("python3", "python"):
        start = [daemon.docker_program(), "run", "--rm", "--network=none", f"--entrypoint={python}"]
        lines: list[str] = []
        done = call([*start, image, "-c", script, marker], on_line=lines.append)
        if answer := re.search(rf"{marker}(\{{.*\}}){marker}", "\n".join(lines)):
            surveys.append(decode(Survey, json.loads(answer[1])))
        else:
            error_output = error_output or done.tail
        if surveys and "ray" in surveys[-1].modules and surveys[-1].version >= _OLDEST_PYTHON:
            return surveys[-1]
    fix = f"`rlbake build cuda --base {image}` installs the whole stack on it, with a Python of its own."
    if not surveys:
        raise BadInputError(f"{image} has no Python on its PATH that works, and so no Ray.", fix, details=error_output)
    if old := next((survey for survey in surveys if "ray" in survey.modules), None):
        raise BadInputError(f"{image} has Python {old.version[0]}.{old.version[1]}, and rlboot needs 3.10.", fix)
    raise BadInputError(f"{image} has no Ray: {surveys[0].python} cannot import it.", fix)


def _described(survey: Survey) -> Image:
    engine = next((name for name in _ENGINES if name in survey.modules), None)
    gpu = None
    if survey.hip or survey.cuda:
        driver = 0 if survey.hip else _DRIVER_FOR_CUDA.get(str(survey.cuda).partition(".")[0], 0)
        kernels = tuple(kernel for kernel in survey.kernels if not kernel.startswith("compute_"))
        gpu = GpuSupport("amd" if survey.hip else "nvidia", driver, kernels)
    return Image(
        target=NAME,
        # verl's own images leave verl itself for the user to mount.
        trainer="verl" if engine or "verl" in survey.modules else None,
        engine=engine,
        gpu=gpu,
        packages=("verl", *_ENGINES, "ray", "torch", "flash-attn", "transformers"),
        imports=tuple(name for name in survey.modules if name not in _ENGINES),  # an engine may need a GPU to import
    )

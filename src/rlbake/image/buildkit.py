"""Find a client that can drive BuildKit, which the Docker SDK cannot."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlbake.console import say
from rlbake.daemon import docker_program
from rlbake.errors import RlbakeError
from rlbake.paths import tool_cache
from rlbake.process import call

# Attestations would turn the image into an OCI index, which SageMaker may not accept.
ENVIRONMENT = {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
# From version 23 on, `docker build` hands BuildKit builds to the buildx plug-in.
_BUILT_IN_BEFORE = 23


@dataclass(frozen=True)
class BuildClient:
    description: str
    command: tuple[str, ...]


def installed() -> BuildClient | None:
    return next(_candidates(), None)


def ensure() -> BuildClient:
    if client := installed():
        return client
    program = _fetched_buildx()
    say(f"This Docker has no buildx. Fetching it from conda-forge into {program.parents[1]}")
    try:
        from rlbake.image import conda  # it imports rattler, which is slow

        conda.install_on_host("docker-buildx", program.parents[1])
    except RlbakeError as error:
        raise RlbakeError(
            "Docker has no buildx plug-in, and fetching one failed.",
            "Install your system's docker-buildx (or docker-buildx-plugin) package.",
            details=f"{error.cause}\n{error.details}",
        ) from error
    return _buildx(str(program))


def _candidates() -> Iterator[BuildClient]:
    dockers = _on_path("docker")
    yield from (_buildx(docker, "buildx") for docker in dockers if call([docker, "buildx", "version"]).ok)
    for docker in dockers:
        version = re.match(r"Docker version (\d+)", call([docker, "--version"]).tail)
        if version and int(version[1]) < _BUILT_IN_BEFORE:
            yield BuildClient(f"{docker} build", (docker, "build"))
    yield from map(_buildx, _on_path("docker-buildx"))
    if _fetched_buildx().exists():
        yield _buildx(str(_fetched_buildx()))


def _buildx(*program: str) -> BuildClient:
    # Only the daemon's own builder, which is named after its context, sees a local base, and needs no --load.
    context = call([docker_program(), "context", "show"])
    builder = context.tail.splitlines()[-1] if context.ok and context.tail else "default"
    return BuildClient(" ".join(program), (*program, "build", f"--builder={builder}"))


def _on_path(name: str) -> list[str]:
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return list(dict.fromkeys(filter(None, found)))


def _fetched_buildx() -> Path:
    return tool_cache() / "buildx/bin/docker-buildx"

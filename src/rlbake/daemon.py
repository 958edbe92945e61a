"""The connection to Docker."""

import shutil

import docker
from docker.errors import DockerException, ImageNotFound
from docker.models.images import Image

from rlbake.errors import RlbakeError
from rlbake.process import require

PLATFORM = "linux/amd64"
# Importing a base or removing a large container can take minutes on a busy disk.
_TIMEOUT_SECONDS = 900


def connect(connections: int = 10) -> docker.DockerClient:
    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS, max_pool_size=connections)
    except DockerException as error:
        if not shutil.which("docker"):
            raise RlbakeError(
                "Docker is not installed.", "Install it (https://docs.docker.com/engine/install/), then try again."
            ) from error
        if "Permission denied" in str(error):
            raise RlbakeError(
                "Permission denied on the Docker socket.", "Run `sudo usermod -aG docker $USER`, then log in again."
            ) from error
        raise RlbakeError(
            "Docker is installed, but its daemon does not answer.",
            "Start it (`sudo systemctl start docker`, or Docker Desktop), or correct DOCKER_HOST.",
            details=str(error),
        ) from error


def docker_program() -> str:
    return require("docker", "Install Docker's command-line client, then try again.")


def local_image(client: docker.DockerClient, reference: str) -> Image | None:
    try:
        return client.images.get(reference)
    except ImageNotFound:
        return None


def has_nvidia_runtime(client: docker.DockerClient) -> bool:
    """Whether Docker can pass NVIDIA GPUs to a container."""
    return "nvidia" in client.info().get("Runtimes", {}) or bool(shutil.which("nvidia-container-runtime-hook"))

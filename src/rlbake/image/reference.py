"""Resolve a target's name or an image reference to an image."""

import docker
from docker.models.images import Image

from rlbake import daemon
from rlbake.errors import BadInputError
from rlbake.image import targets
from rlbake.registry.names import Name, checked_reference
from rlbake.registry.pull import pull
from rlbake.registry.transfer import TransferError

_LIST_THEM = "`rlbake targets` lists the targets, and `docker images` the local images."


def resolve(given: str) -> str:
    """A target's name means its latest build."""
    target = targets.lookup(given)
    return f"{target.repository}:latest" if target else checked_reference(given)


def local(client: docker.DockerClient, given: str) -> tuple[Name, Image]:
    if image := daemon.local_image(client, reference := resolve(given)):
        return Name.parse(reference), image
    if target := targets.lookup(given):
        raise BadInputError(f"{reference} has not been built yet.", f"Run `rlbake build {target.name}` first.")
    raise BadInputError(f"{reference} is not a target, nor a local image.", _LIST_THEM)


def runnable(client: docker.DockerClient, given: str, *, may_pull: bool = True) -> str:
    """An image that is not a target's is pulled if it is not on this machine."""
    reference = resolve(given)
    if not targets.lookup(given) and not daemon.local_image(client, reference):
        if not may_pull:
            raise BadInputError(f"{reference} has not been built yet.", "Run `rlbake build` first.")
        try:
            pull(client, reference)
        except TransferError as error:
            cause = f"{reference} is not a target, not a local image, and could not be pulled."
            raise BadInputError(cause, _LIST_THEM, details=str(error)) from error
    require_rlboot(local(client, given)[1], reference)
    return reference


def require_rlboot(image: Image, reference: str) -> None:
    if not any(word.endswith("rlboot") for word in image.attrs["Config"].get("Entrypoint") or []):
        fix = "Add it with `rlbake adopt`, or use `rlbake build`."
        raise BadInputError(f"{reference} does not start with rlboot.", fix)

"""Push a local image, and return the digest that pins it."""

from dataclasses import dataclass, replace

import docker
from docker.errors import APIError
from docker.models.images import Image

from rlbake import aws
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.registry import transfer, zstd
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name
from rlbake.registry.transfer import Sent, TransferError

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


@dataclass(frozen=True)
class Pushed:
    name: Name
    media_type: str | None
    layers_uploaded: int
    layers_present: int


def push(client: docker.DockerClient, image: Image, name: Name, region: str | None, *, as_zstd: bool = False) -> Pushed:
    """A name with no host goes to the caller's own ECR."""
    login, tag = None, name.tag or "latest"
    if ecr := Ecr.at(name.host) if name.host else Ecr(region):
        repository = ecr.repository(name.repository)
        name, login = replace(repository.name, tag=tag), ecr.login()
        if repository.locks(tag) and (taken := ecr.ids_under(name.repository, tag)) and image.id not in taken:
            unused = image.labels.get("rlbake.inputs") or image.short_id.partition(":")[2]
            cause = f"{name} is a different image, and the repository's tags are immutable. Nothing was uploaded."
            raise BadInputError(cause, f"Choose a new tag, such as --tag {unused}.")
    say(f"Pushing to {name}")
    was_named = f"{name.place}:{tag}" in image.tags
    image.tag(name.place, tag)  # after a success it stays, since `submit` finds the digest by it
    try:
        sent = (zstd.send if as_zstd else _send)(client, image, replace(name, tag=tag), login)
    except TransferError as error:
        if not was_named and image.tags:  # removing an image's last tag would delete the image
            client.images.remove(f"{name.place}:{tag}")
        raise _explained(str(error), name, is_ecr=bool(ecr)) from error
    pinned = replace(name, tag=tag, digest=sent.digest)
    for earlier in (each for each in zstd.noted(image) if each.place == name.place):  # the last push counts
        client.images.remove(f"{earlier.place}:{earlier.tag}")
    if as_zstd:
        zstd.note(image, pinned)
    media_type = zstd.MEDIA_TYPE if as_zstd else _media_type(client, pinned, login)
    return Pushed(pinned, media_type, sent.layers_moved, sent.layers_present)


def _send(client: docker.DockerClient, _image: Image, name: Name, login: dict[str, str] | None) -> Sent:
    return transfer.follow(lambda: client.api.push(name.place, name.tag, stream=True, decode=True, auth_config=login))


def _explained(message: str, name: Name, *, is_ecr: bool) -> RlbakeError:
    if "immutable" in message.lower():
        return BadInputError(f"The tag of {name} is taken, and immutable.", "Choose another --tag.", details=message)
    if is_ecr and "perform" in message:
        return aws.denial(message, "ecr:PutImage")
    if transfer.is_denial(message):
        fix = "Check that your IAM policy has ecr:InitiateLayerUpload and ecr:PutImage."
        return RlbakeError(
            f"{name.host} refused the login, or the push.",
            fix if is_ecr else f"Run `docker login {name.host}` as a user who may push there.",
            details=message,
        )
    fix = "Check the network and the registry, then push again: the layers that arrived are not sent twice."
    return RlbakeError(f"The push to {name.host} did not finish.", fix, details=message)


def _media_type(client: docker.DockerClient, name: Name, login: dict[str, str] | None) -> str | None:
    """The push has already succeeded, so any problem here is only a warning."""
    try:
        media_type: str = client.images.get_registry_data(str(name), login).attrs["Descriptor"]["mediaType"]
    except APIError as error:
        say(f"warning: could not read the manifest back: {error.explanation}", "yellow")
        return None
    if media_type != DOCKER_MANIFEST:
        fix = "If it does, build and push with Docker's containerd image store turned off."
        say(f"warning: the manifest is {media_type}, which SageMaker may refuse. {fix}", "yellow")
    return media_type

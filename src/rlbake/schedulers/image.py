"""The image reference to give a platform, and what the local Docker, if there is one, knows about the image."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from docker.errors import APIError, DockerException
from docker.models.images import Image

from rlbake import daemon
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.image import reference, targets
from rlbake.registry import zstd
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name

STOP_TIMEOUT = "RLBOOT_STOP_TIMEOUT"
_ABSENT = re.compile(r"(manifest|name) unknown|: not found", re.IGNORECASE)


@dataclass(frozen=True)
class Launchable:
    """The defaults are for an image that is not on this machine."""

    reference: str
    vendor: str | None = "nvidia"
    trainer: str | None = "verl"
    has_efa: bool | None = None
    local: str | None = None  # its id in this machine's Docker
    stop_timeout: str | None = None  # from the image's own environment

    def for_vendor(self, stated: str | None) -> "Launchable":
        return replace(self, vendor=stated or self.vendor)


def launchable(given: str, *, must_be_pushed: bool, suits: Callable[[Name], bool] = lambda _name: True) -> Launchable:
    name = Name.parse(reference.resolve(given))
    image = _local(str(name))
    if image:
        reference.require_rlboot(image, given)
    pushed = [*zstd.noted(image), *map(Name.parse, image.attrs.get("RepoDigests") or [])] if image else []
    # The containerd image store lists a digest under every local name too, pushed or not.
    pushed = [each for each in pushed if each.host or "/" in each.repository]
    pushed = [each for each in pushed if each.place == name.place or (not name.host and each.host and suits(each))]
    if image and must_be_pushed and not name.digest:
        # Only in that store is an image's id also its digest.
        pushed = [each for each in pushed if each.digest != image.id or _may_be_in_its_registry(each)]
    if not name.digest and pushed:
        name = min(pushed, key=lambda each: (not each.host, each.place))
        say(f"The image is {name}")
    elif not name.digest:
        is_only_here = not name.host and bool(image or targets.lookup(given))
        _report_no_digest(name, given, image, is_fatal=is_only_here and must_be_pushed)
    return _described(str(name), given, image)


def _local(name: str) -> Image | None:
    with suppress(RlbakeError):  # a cluster's login node seldom has Docker
        return daemon.local_image(daemon.connect(), name)
    return None


def _may_be_in_its_registry(name: Name) -> bool:
    try:
        login = ecr.login() if (ecr := Ecr.at(name.host)) else None
        daemon.connect().images.get_registry_data(str(name), login)
    except (RlbakeError, DockerException, OSError) as error:
        if isinstance(error, APIError) and (error.status_code == 404 or _ABSENT.search(str(error.explanation))):
            return False
        say(f"warning: could not ask the registry whether {name} was pushed: {error}", "yellow")
    return True


def _report_no_digest(name: Name, given: str, image: Image | None, *, is_fatal: bool) -> None:
    if is_fatal:
        raise BadInputError(f"{name} is in no registry that the job can use.", f"Run `rlbake push {given}` first.")
    reason = "has not been pushed from this machine" if image else "is not on this machine"
    where = "" if name.host else " With no registry in its name, the job will look for it on Docker Hub."
    say(f"warning: {name} {reason}, so it is not pinned by its digest.{where}", "yellow")


def _described(pinned: str, given: str, image: Image | None) -> Launchable:
    labels = image.labels if image else {}
    repository = Name.parse(pinned).repository.rpartition("/")[2]
    target = targets.lookup(labels.get("rlbake.target") or given) or targets.lookup(repository.removeprefix("rlbake-"))
    if not (image or target):
        return Launchable(pinned)
    vendor = labels.get("rlbake.gpu") or (target.gpu.vendor if target and target.gpu else None)
    # A custom base image may already include EFA.
    base = labels.get("org.opencontainers.image.base.name", "")
    lacks_efa = bool(target and base.endswith(target.base))
    has_efa = True if "rlbake.version.efa" in labels else False if lacks_efa else None
    env = dict(text.partition("=")[::2] for text in image.attrs["Config"].get("Env") or []) if image else {}
    trainer = target.trainer if target else labels.get("rlbake.trainer", Launchable.trainer) or None
    return Launchable(pinned, vendor, trainer, has_efa, image.id if image else None, env.get(STOP_TIMEOUT))

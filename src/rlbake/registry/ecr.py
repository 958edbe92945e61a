"""Amazon's Elastic Container Registry: its repositories, its tags and its passwords."""

import base64
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from rlbake import aws
from rlbake.console import say
from rlbake.registry.names import Name

# Only AWS's own domains, since such a host is given the password.
_DOMAINS = "amazonaws.com amazonaws.com.cn amazonaws.eu on.aws c2s.ic.gov sc2s.sgov.gov cloud.adc-e.uk csp.hci.ic.gov"
_HOST = re.compile(rf"(\d{{12}})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:{'|'.join(map(re.escape, _DOMAINS.split()))})")
# Where the layers go, in place of the host that ECR names: a proxy, or a test's own registry.
_OVERRIDE = "RLBAKE_ECR_REGISTRY"


@dataclass(frozen=True)
class Repository:
    name: Name
    is_immutable: bool
    exceptions: list[str] = field(default_factory=list)  # patterns of tags for which the opposite holds

    def locks(self, tag: str) -> bool:
        return self.is_immutable != any(fnmatchcase(tag, pattern) for pattern in self.exceptions)


class Ecr:
    def __init__(self, region: str | None, account: str | None = None) -> None:
        self._api = aws.client("ecr", region)
        self._registry = {"registryId": account} if account else {}

    @classmethod
    def at(cls, host: str | None) -> "Ecr | None":
        """The ECR that a host belongs to, if any."""
        if match := _HOST.fullmatch(host or ""):
            return cls(match[2], match[1])
        return cls(None) if host and host == os.environ.get(_OVERRIDE) else None

    def login(self) -> dict[str, str]:
        """For one call to the Docker daemon. It is never stored."""
        with aws.explained("ecr"):
            token = self._api.get_authorization_token()["authorizationData"][0]["authorizationToken"]
        username, _, password = base64.b64decode(token).decode().partition(":")
        return {"username": username, "password": password}

    def repository(self, name: str) -> Repository:
        """The repository, which is created if it does not exist."""
        api = self._api
        with aws.explained("ecr"):
            try:
                found = api.describe_repositories(repositoryNames=[name], **self._registry)
            except api.exceptions.RepositoryNotFoundException:
                with suppress(api.exceptions.RepositoryAlreadyExistsException):  # another push was first
                    api.create_repository(repositoryName=name, **self._registry)
                    say(f"Created the repository {name} in {api.meta.region_name}")
                found = api.describe_repositories(repositoryNames=[name], **self._registry)
        about = found["repositories"][0]
        return Repository(
            Name(os.environ.get(_OVERRIDE) or Name.parse(about["repositoryUri"]).host, name),
            about.get("imageTagMutability", "").startswith("IMMUTABLE"),
            [rule["filter"] for rule in about.get("imageTagMutabilityExclusionFilters", [])],
        )

    def ids_under(self, repository: str, tag: str) -> set[str]:
        """The image ids that the tag may have in Docker: its manifest's digest or its config's, by image store."""
        with aws.explained("ecr"):
            found = self._api.batch_get_image(repositoryName=repository, imageIds=[{"imageTag": tag}], **self._registry)
        return {
            digest
            for image in found["images"]
            for digest in (
                image["imageId"]["imageDigest"],
                json.loads(image["imageManifest"]).get("config", {}).get("digest"),
            )
            if digest
        }


def region_of(host: str | None) -> str | None:
    return match[2] if (match := _HOST.fullmatch(host or "")) else None


def is_in(host: str | None, region: str | None) -> bool:
    """Whether the host is ECR's in that region, or with no region, in any."""
    return bool(host and host == os.environ.get(_OVERRIDE)) or region_of(host) == (region or region_of(host) or "")

"""The bill of materials, as CycloneDX."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import docker
from docker.models.images import Image

from rlbake.console import err, say
from rlbake.registry.names import Name
from rlbake.registry.sbom import conda
from rlbake.registry.sbom.scan import Scan, scan

MEDIA_TYPE = "application/vnd.cyclonedx+json"


@dataclass(frozen=True)
class Sbom:
    text: str
    packages: int
    created: str


def of(client: docker.DockerClient, image: Image, name: Name) -> Sbom:
    say("Listing the image's packages")
    with err.status("syft"):
        return compose(scan(client, image), name, image.labels, datetime.fromisoformat(image.attrs["Created"]))


def compose(found: Scan, name: Name, labels: Mapping[str, str], built: datetime) -> Sbom:
    """The same image always gives the same bytes, so that a second push attaches nothing new."""
    created = f"{built.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    subject = {"bom-ref": str(name), "type": "container", "name": name.place, "version": name.digest or name.tag}
    components = [*found.document.get("components", []), *conda.components(found, labels)]
    metadata = {**found.document["metadata"], "timestamp": created, "component": subject}
    document = {**found.document, "serialNumber": "", "metadata": metadata, "components": components}
    checksum = hashlib.sha256(json.dumps(document).encode()).hexdigest()
    document["serialNumber"] = uuid.uuid5(uuid.NAMESPACE_URL, checksum).urn
    return Sbom(json.dumps(document), sum(each["type"] != "operating-system" for each in components), created)

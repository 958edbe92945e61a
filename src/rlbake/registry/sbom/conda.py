"""The conda packages that a build installed. syft cannot see them, since the build deletes conda's own records."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packageurl import PackageURL
from packaging.utils import canonicalize_name

from rlbake.console import say
from rlbake.registry.sbom.scan import Scan

Component = dict[str, Any]

_PIN = re.compile(
    r"^(?P<subdir>[\w-]+)/(?P<name>\S+)-(?P<version>[^-\s]+)-(?P<build>[^-\s]+)\.(?P<type>conda|tar\.bz2)"
    r" --hash=sha256:(?P<sha256>[0-9a-f]{64})",
    re.MULTILINE,
)
_FIRST_RELEASE = Path(__file__).with_name("0.1.0.lock")


def components(scan: Scan, labels: Mapping[str, str]) -> list[Component]:
    return [*_python_and_its_libraries(scan.locks, labels), *_extensions(scan)]


def _python_and_its_libraries(locks: Mapping[str, str], labels: Mapping[str, str]) -> list[Component]:
    if "conda.lock" in locks:
        return [*_read(locks["conda.lock"] + "\n" + locks.get("cuda-compat.lock", ""), "the image's lock")]
    if not (python := labels.get("rlbake.version.python")):  # its Python is the base's
        return []
    assumed = [*_read(_FIRST_RELEASE.read_text(), "assumed, from the lock of rlbake 0.1.0")]
    if not any((each["name"], each["version"]) == ("python", python) for each in assumed):
        fix = "Build it again to have them."
        say(f"warning: the image has no lock of its Python's conda packages, so the SBOM lacks them. {fix}", "yellow")
        return []
    say("The image has no lock of its Python's conda packages, so the SBOM has those of rlbake 0.1.0.")
    return [each for each in assumed if labels.get("rlbake.gpu") == "nvidia" or each["name"] != "cuda-compat-impl"]


def _extensions(scan: Scan) -> Iterator[Component]:
    """These are Python packages too, so syft can tell whether a later layer has replaced one."""
    found = {(canonicalize_name(each["name"]), each.get("version")) for each in scan.document.get("components", [])}
    for each in _read(scan.locks.get("conda-extensions.lock", ""), "the image's lock"):
        if (canonicalize_name(each["name"]), each["version"]) in found:
            yield each


def _read(lock: str, source: str) -> Iterator[Component]:
    for pin in _PIN.finditer(lock):
        qualifiers = {"channel": "conda-forge", **{key: pin[key] for key in ("subdir", "build", "type")}}
        purl = str(PackageURL("conda", None, pin["name"], pin["version"], qualifiers))
        yield {
            "bom-ref": purl,
            "type": "library",
            "name": pin["name"],
            "version": pin["version"],
            "purl": purl,
            "hashes": [{"alg": "SHA-256", "content": pin["sha256"]}],
            "properties": [{"name": "rlbake:source", "value": source}],
        }

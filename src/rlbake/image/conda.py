"""Look-ups in conda-forge."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import rattler
from rattler import BuildString, GenericVirtualPackage, PackageName, RepoDataRecord, Version

from rlbake.errors import RlbakeError
from rlboot.specs.pins import Pin

# What Debian 13 on x86-64 offers, whatever machine does the locking.
_IMAGE_SYSTEM = {"__glibc": "2.41", "__linux": "4.18", "__unix": "0"}
_FIX = "Check the name, the network, and CONDA_CHANNEL_ALIAS if you use a mirror."


def solve_for_image(specs: Sequence[str], keep: Sequence[str] = ()) -> list[RepoDataRecord]:
    """The packages and their dependencies, preferring the files named in `keep`."""
    system = [GenericVirtualPackage(PackageName(n), Version(v), BuildString("0")) for n, v in _IMAGE_SYSTEM.items()]
    subdirs = [rattler.Subdir("linux-64"), rattler.Subdir("noarch")]

    async def solve() -> list[RepoDataRecord]:
        gateway = rattler.Gateway()
        candidates = await gateway.query([_channel()], subdirs, specs)
        kept = [record for records in candidates for record in records if record.file_name in keep]
        return await rattler.solve([_channel()], specs, gateway, subdirs, locked_packages=kept, virtual_packages=system)

    try:
        return asyncio.run(solve())
    except Exception as error:  # rattler's errors share no base class
        raise RlbakeError(f"Could not resolve {', '.join(specs)}.", _FIX, details=str(error)) from error


def newest(spec: str, subdir: str) -> RepoDataRecord:
    """The newest build that matches, whatever it depends on."""
    if not (found := _matching(spec, subdir)):
        raise RlbakeError(f"conda-forge has no {spec} for {subdir}.", _FIX)
    return found[-1]


def builds(name: str, beside: Mapping[str, str]) -> list[RepoDataRecord]:
    """The builds for an image that depend on each of these packages, and accept its version. The newest is last."""

    def accepts(record: RepoDataRecord, package: str, version: str) -> bool:
        ranges = [(*words, "*")[1] for words in map(str.split, record.depends) if words[0] == package]
        return bool(ranges) and all(rattler.VersionSpec(each).matches(Version(version)) for each in ranges)

    return [record for record in _matching(name, "linux-64") if all(accepts(record, *pair) for pair in beside.items())]


def pin(record: RepoDataRecord) -> Pin:
    if record.sha256 is None:
        raise RlbakeError(f"conda-forge lists no SHA-256 for {record.file_name}.", "Pin another build.")
    return Pin.of(f"{record.subdir}/{record.file_name}", [record.sha256.hex()])


def install_on_host(spec: str, prefix: Path) -> None:
    """Install one self-contained program."""
    record = newest(spec, str(rattler.Subdir.current()))
    try:
        asyncio.run(rattler.install([record], prefix, show_progress=False))
    except Exception as error:
        raise RlbakeError(f"Could not install {spec} into {prefix}.", _FIX, details=str(error)) from error


def _matching(spec: str, subdir: str) -> list[RepoDataRecord]:
    try:
        query = rattler.Gateway().query([_channel()], [rattler.Subdir(subdir)], [spec], recursive=False)
        found = [record for records in asyncio.run(query) for record in records]
    except Exception as error:
        raise RlbakeError(f"Could not look up {spec} in conda-forge.", _FIX, details=str(error)) from error
    return sorted(found, key=lambda record: (record.version, record.build_number))


def _channel() -> rattler.Channel:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    return rattler.Channel("conda-forge", rattler.ChannelConfig(alias.rstrip("/") + "/") if alias else None)

"""install_conda.py LOCK PREFIX: install exactly the conda-forge packages that LOCK lists, with no solve."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import BuildString, Channel, ChannelConfig, PackageRecord, RepoDataRecord, install


def locked_record(line: str, channel_url: str) -> RepoDataRecord:
    path, checksum = line.split(" --hash=sha256:")
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = PackageRecord(name, version, BuildString(build), 0, subdir, sha256=bytes.fromhex(checksum))
    return RepoDataRecord(package, file_name, f"{channel_url}/{path}", channel_url)


def main(lock: Path, prefix: Path) -> None:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Channel("conda-forge", ChannelConfig(alias.rstrip("/") + "/") if alias else None)
    lines = [line for line in lock.read_text().splitlines() if not line.startswith("#")]
    records = [locked_record(line, channel.base_url.rstrip("/")) for line in lines]
    print("Installing", *(record.file_name for record in records), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        asyncio.run(install(records, prefix, Path(cache), installed_packages=[], show_progress=False))
    # These records hold the URL of the mirror, with its password.
    shutil.rmtree(prefix / "conda-meta")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

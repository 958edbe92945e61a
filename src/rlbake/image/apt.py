"""The host's apt, used without root and without changing what is installed."""

import platform
import shutil
import tempfile
from pathlib import Path

from rlbake.errors import RlbakeError
from rlbake.process import call


def host_mirror() -> str | None:
    """The mirror from which this host gets Debian's main archive, if it is a Debian host."""
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return None
    if system["ID"] != "debian" or not shutil.which("apt-get"):
        return None
    wanted = [f"Release: {system.get('VERSION_CODENAME')}", "Component: main", "Identifier: Packages"]
    found = call(["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", *wanted])
    return next((uri for uri in found.tail.split() if uri.startswith(("http://", "https://"))), None)


def unpack(packages: list[str], destination: Path) -> None:
    """Download packages, without their dependencies, and unpack them under `destination`."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "lists/partial").mkdir(parents=True)
        apt_get = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        call([*apt_get, "update"])  # one broken source fails this, yet the others may have what we need
        steps = [call([*apt_get, "download", *packages], cwd=scratch)]
        destination.mkdir(parents=True, exist_ok=True)
        steps += [call(["dpkg-deb", "--extract", archive, destination]) for archive in scratch.glob("*.deb")]
    if not all(step.ok for step in steps):
        raise RlbakeError(
            f"Could not download {' and '.join(packages)}.",
            f"Run `sudo apt-get install {' '.join(packages)}`, then try again.",
            details="\n".join(step.tail for step in steps),
        )

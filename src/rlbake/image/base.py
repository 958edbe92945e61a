"""Get a target's base image: pull it, or else make it from Debian's packages."""

import shutil
import tempfile
from pathlib import Path

import docker

from rlbake.console import say
from rlbake.daemon import local_image
from rlbake.errors import RlbakeError
from rlbake.image import apt
from rlbake.image.network import HostNetwork
from rlbake.paths import tool_cache
from rlbake.process import call
from rlbake.registry.pull import pull
from rlbake.registry.transfer import TransferError

_DEBIAN_SUITES = {"debian:13-slim": "trixie", "debian:12-slim": "bookworm"}

# mmdebstrap leaves this host's mirror, name and DNS server behind. Put Debian's own sources in their place.
_REMOVE_HOST_CONFIG = (
    'cd "$1" && rm -f etc/hostname etc/resolv.conf etc/apt/sources.list etc/apt/apt.conf.d/99mmdebstrap'
    " && cp usr/share/doc/apt/examples/*sources* etc/apt/sources.list.d/"
)
# As in Debian's own slim image, no manuals and no translations are kept, now or from later packages.
_SLIM_DOWN = (
    'cd "$1" && find usr/share/doc usr/share/info usr/share/locale usr/share/man ! -type d ! -name copyright -delete'
    " && printf 'path-exclude=/usr/share/%s/*\\n' doc info locale man >etc/dpkg/dpkg.cfg.d/slim"
    " && echo 'path-include=/usr/share/doc/*/copyright' >>etc/dpkg/dpkg.cfg.d/slim"
)


def local(client: docker.DockerClient, base: str) -> str | None:
    """The base's name on this machine, if it was pulled or made before."""
    names = [base, _bootstrapped_name(base)] if base in _DEBIAN_SUITES else [base]
    return next((name for name in names if local_image(client, name)), None)


def ensure(client: docker.DockerClient, base: str, network: HostNetwork) -> str:
    """Return the name of a local image to build on."""
    if name := local(client, base):
        return name
    try:
        pull(client, base)
        return base
    except TransferError as error:
        if base not in _DEBIAN_SUITES:
            fix = "Check the name, the network and your login, or copy it here with `docker save` and `docker load`."
            cause = f"Could not pull the base image, {base}. Nothing was built."
            raise RlbakeError(cause, fix, details=str(error)) from error
        say(f"Could not pull {base} ({str(error).rpartition(': ')[2]}). Making it from Debian's packages instead.")
    _bootstrap(client, _DEBIAN_SUITES[base], _bootstrapped_name(base), network)
    return _bootstrapped_name(base)


def _bootstrapped_name(base: str) -> str:
    return f"rlbake-base-{base}"


def _bootstrap(client: docker.DockerClient, suite: str, name: str, network: HostNetwork) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive, sources = Path(scratch, "base.tar"), Path(scratch, "sources.list")
        command = [*_mmdebstrap(), "--variant=apt", "--architectures=amd64"]
        command += [f"--customize-hook={hook}" for hook in (_REMOVE_HOST_CONFIG, _SLIM_DOWN)]
        if network.ca_bundle:
            command.append(f'--aptopt=Acquire::https::CaInfo "{network.ca_bundle}"')
        command += [suite, str(archive)]
        if mirror := network.variables.get("RLBAKE_APT_MIRROR"):
            sources.write_text(f"deb {mirror} {suite} main\n")  # in a file, since the URL may hold a password
            command.append(str(sources))
        made = call(command, env=network.variables)
        if not made.ok:
            raise RlbakeError(
                "mmdebstrap could not make the Debian base.",
                "It needs root or the uidmap package, and a Debian mirror: set RLBAKE_APT_MIRROR to choose one.",
                details=network.redact(made.tail),
            )
        repository, tag = name.split(":")
        client.api.import_image_from_file(str(archive), repository, tag, changes=['CMD ["bash"]'])
    if not local_image(client, name):
        raise RlbakeError("Docker did not import the Debian base.", "Check the free space with `rlbake doctor`.")


def _mmdebstrap() -> list[str]:
    if installed := shutil.which("mmdebstrap"):
        return [installed]
    unpacked = tool_cache() / "mmdebstrap"
    program = unpacked / "usr/bin/mmdebstrap"
    if not program.exists():
        if not shutil.which("apt-get"):
            raise RlbakeError(
                "Making the base needs mmdebstrap, which needs a host with apt.",
                "Copy the base from another machine with `docker save` and `docker load`.",
            )
        say(f"Fetching mmdebstrap into {unpacked}")
        apt.unpack(["debian-archive-keyring", "mmdebstrap"], unpacked)
    return [str(program), f"--keyring={unpacked}/usr/share/keyrings/debian-archive-keyring.gpg"]

"""This node's network interfaces, ports and RDMA devices, read without sending a packet."""

import fcntl
import ipaddress
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

_AMAZON, _EFA = "0x1d0f", "0xefa"  # its PCI vendor, and how the id of each generation starts
# Where AWS's installer puts the plug-in, and has put it, and where builds from source go.
_PLUG_IN_FOLDERS = ("opt/amazon/*ofi-nccl/lib*", "opt/aws-ofi-nccl/**/lib", "usr/local/lib")
_SIOCGIFADDR = 0x8915
_LISTEN = "0A"  # a socket's state
LOOPBACK = "127.0.0.1"


def rdma_devices(root: Path) -> dict[Path, bool]:
    """All of the host's, of any kind, and whether this container can open each."""
    listed = root.glob("sys/class/infiniband_verbs/uverbs*")
    return {verbs: os.access(root / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK) for verbs in listed}


def efa_devices(root: Path) -> int:
    """The Elastic Fabric Adapters that this container was given."""
    found = 0
    for verbs, is_usable in rdma_devices(root).items():
        with suppress(OSError):
            vendor, model = ((verbs / "device" / name).read_text().strip() for name in ("vendor", "device"))
            found += vendor == _AMAZON and model.startswith(_EFA) and is_usable
    return found


def efa_plug_in(root: Path) -> Path | None:
    """The library through which NCCL uses them."""
    names = ("libnccl-net.so", "libnccl-net-ofi.so")
    patterns = (f"{folder}/{below}{name}" for name in names for folder in _PLUG_IN_FOLDERS for below in ("", "x86*/"))
    return next((path for pattern in patterns for path in root.glob(pattern)), None)


def names() -> list[str]:
    return [name for _index, name in socket.if_nameindex()]


def holder_of(address: str) -> str | None:
    """The interface that has this address."""
    return next((name for name, own in _addresses() if own == address), None)


def own_address() -> str:
    """The address on the default route's interface, else any but loopback."""
    default = None
    with suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
        default = next((route[0] for route in routes if route[1] == "00000000"), None)
    outward = [(name, address) for name, address in _addresses() if _is_outward(address)]
    return next((address for name, address in outward if name == default), outward[0][1] if outward else LOOPBACK)


def as_others_see(socket_address: str) -> str:
    """The address to give Ray for the local end of a link. Ray does not keep a loopback address."""
    return own_address() if ipaddress.ip_address(socket_address).is_loopback else socket_address


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("", preferred))
        except OSError:
            probe.bind(("", 0))
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    """For a server that, like nearly all, may take over a port from connections that have closed."""
    try:
        socket.create_server(("", port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    """On any of this node's addresses. Unlike a trial connection, asking leaves no trace in the server."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError), Path("/proc/net", table).open() as rows:
            if any(row[3] == _LISTEN and row[1].endswith(f":{port:04X}") for row in map(str.split, rows)):
                return True
    return False


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_outward(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not parsed.is_loopback and not parsed.is_link_local


def _addresses() -> list[tuple[str, str]]:
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for name in names():
            with suppress(OSError):  # it has no IPv4 address
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                found.append((name, socket.inet_ntoa(reply[20:24])))
    with suppress(OSError):
        for digits, *_, name in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
            found.append((name, str(ipaddress.IPv6Address(bytes.fromhex(digits)))))
    return found

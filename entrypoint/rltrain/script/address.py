"""Tell an address of the job's own head from that of another cluster."""

import os
import socket
from urllib.parse import urlsplit


def is_the_heads(address: str) -> bool:
    """With any scheme and port: the script wrote it for a Ray that it meant to start here."""
    if address in ("auto", "local"):
        return address == "auto"
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        if host and host != os.environ.get("RLBOOT_HEAD", "").lower():
            family, *_, own = socket.getaddrinfo(host, 0)[0]
            with socket.socket(family) as probe:
                probe.bind(own)  # which works only for an address of this node's
    except (OSError, ValueError):
        return False
    return True

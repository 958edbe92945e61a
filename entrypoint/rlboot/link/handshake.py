"""How a connection becomes a link.

    head    challenge   its protocol's version, and a fresh nonce
    worker  hello       who it is, its protocol's version, its own nonce, and its proof of the token
    head    welcome     the head's proof; or `refused`, with the reason

The token itself never crosses the network.
"""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from rlboot.link.wire import LARGEST_GREETING, Connection, WireError, encode
from rlboot.specs.facts import Facts
from rlboot.util.records import Record, decode

PROTOCOL = 4  # of the messages after the handshake, which itself stays as it is
ANOTHER_VERSION = "the two nodes have different versions of rlboot"
TAKEN = "is already taken"
SECONDS_ALLOWED = 10


class RefusedError(Exception):
    """The other end speaks the protocol, but does not belong to this cluster."""


@dataclass(frozen=True)
class Membership:
    """What all nodes of one job have in common. Empty text means that a node does not know."""

    job: str
    nodes: int
    hosts: str = ""  # a digest of the list


@dataclass(frozen=True)
class Hello:
    membership: Membership
    facts: Facts
    process: str  # random for each start of rlboot: it tells a redial from a second node with the same rank
    is_redial: bool
    protocol: int = 1


@dataclass(frozen=True)
class _SignedHello:
    hello: Hello
    nonce: str
    proof: str


def derive(token: str, purpose: str) -> str:
    key = token.encode(errors="surrogateescape")
    return hmac.new(key, purpose.encode(errors="replace"), hashlib.sha256).hexdigest()


async def as_head(connection: Connection, token: str | None, admit: Callable[[Hello], None]) -> Hello:
    """`admit` raises RefusedError for a worker that must not join."""
    nonce = f"{PROTOCOL}:{secrets.token_hex(16)}"
    connection.send(encode("challenge", nonce))
    signed = await _expect(connection, "hello", _SignedHello)
    try:
        _verify(signed.proof, _proof(token, "worker", nonce, signed.nonce))
        admit(signed.hello)
    except RefusedError as reason:
        connection.send(encode("refused", str(reason)))
        raise
    connection.send(encode("welcome", _proof(token, "head", nonce, signed.nonce)))
    return signed.hello


async def as_worker(connection: Connection, token: str | None, hello: Hello) -> None:
    challenge, nonce = await _expect(connection, "challenge", str), secrets.token_hex(16)
    connection.send(encode("hello", _SignedHello(hello, nonce, _proof(token, "worker", challenge, nonce))))
    _verify(await _expect(connection, "welcome", str), _proof(token, "head", challenge, nonce))
    if not challenge.startswith(f"{PROTOCOL}:"):
        raise RefusedError(ANOTHER_VERSION)


async def _expect(connection: Connection, wanted: str, kind: type[Record]) -> Record:
    key, value = await connection.receive(LARGEST_GREETING)
    if key == "refused" and wanted == "welcome":
        raise RefusedError(str(value)[:300])
    try:
        if key == wanted:
            return decode(kind, value)
    except ValueError as error:
        raise WireError(f"its {wanted} was malformed") from error
    raise WireError(f"it sent no {wanted}")


def _proof(token: str | None, role: str, head_nonce: str, worker_nonce: str) -> str:
    return derive(token, f"{role} {head_nonce} {worker_nonce}") if token else ""


def _verify(given: str, expected: str) -> None:
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise RefusedError("RLBOOT_TOKEN is not the same on both nodes")

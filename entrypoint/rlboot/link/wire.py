"""Messages on a connection: a four-byte length, then that much JSON."""

import asyncio
import json
from dataclasses import asdict
from typing import Any

LARGEST_GREETING = 16 * 1024
LARGEST_MESSAGE = 1024 * 1024


class WireError(Exception):
    """The connection ended, or carried something that is not a message."""


def encode(key: str, value: object = None) -> bytes:
    body = json.dumps([key, value], default=asdict, separators=(",", ":")).encode()
    return len(body).to_bytes(4, "big") + body


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.local_address: str = (writer.get_extra_info("sockname") or ["?"])[0]
        self.remote_address: str = (writer.get_extra_info("peername") or ["?"])[0]

    def send(self, message: bytes) -> None:
        """Never waits. What one node ever sends is bounded, so the buffer is too."""
        if not self._writer.is_closing():
            self._writer.write(message)

    async def receive(self, limit: int) -> tuple[str, Any]:
        try:
            length = int.from_bytes(await self._reader.readexactly(4), "big")
            if length > limit:
                raise WireError("it sent something that is not a message, or one too large")
            match json.loads(await self._reader.readexactly(length)):
                case [str(key), value]:
                    return key, value
            raise ValueError
        except (asyncio.IncompleteReadError, OSError) as error:
            raise WireError("the connection was closed") from error
        except (ValueError, RecursionError) as error:
            raise WireError("it sent something that is not a message") from error

    def close(self) -> None:
        self._writer.close()

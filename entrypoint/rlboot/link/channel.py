"""Two nodes' conversation, which outlives any one TCP connection.

Each topic is posted at most once. All posts are sent again on a new connection, so a reset loses nothing.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

from rlboot.link.wire import LARGEST_MESSAGE, Connection, WireError, encode
from rlboot.util.records import Record, decode

SECONDS_TO_REDIAL = 3
_SECONDS_BETWEEN_BEATS = 1.0
_BEAT = encode("beat")
_MOST_TOPICS = 16


@dataclass(frozen=True)
class Topic(Generic[Record]):
    key: str
    kind: type[Record]

    def message(self, value: Record) -> bytes:
        return encode(self.key, value)


class Channel:
    def __init__(self, lost_timeout: float, on_lost: Callable[[str], None]) -> None:
        """`on_lost` is told the reason, once."""
        self._lost_timeout, self._on_lost = lost_timeout, on_lost
        self._posted: list[bytes] = []
        self._heard: dict[str, asyncio.Future[Any]] = {}
        self._connection: Connection | None = None
        self._silence = 0.0
        self._giving_up: asyncio.TimerHandle | None = None
        self.lost = asyncio.Event()
        self._beating = asyncio.create_task(self._beat())

    def post(self, message: bytes) -> None:
        self._posted.append(message)
        if self._connection:
            self._connection.send(message)

    async def hear(self, topic: Topic[Record]) -> Record:
        return decode(topic.kind, await asyncio.shield(self._slot(topic.key)))

    async def hear_unless_lost(self, topic: Topic[Record], timeout: float | None = None) -> Record | None:
        heard, lost = self._slot(topic.key), asyncio.create_task(self.lost.wait())
        try:
            await asyncio.wait([heard, lost], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            lost.cancel()
        return await self.hear(topic) if heard.done() else None

    async def serve(self, connection: Connection) -> None:
        """Use this connection until it breaks, or another takes its place."""
        self._take(connection)
        with suppress(WireError):
            while True:
                key, value = await connection.receive(LARGEST_MESSAGE)
                self._silence = 0
                if (key in self._heard or len(self._heard) < _MOST_TOPICS) and not self._slot(key).done():
                    self._slot(key).set_result(value)
        connection.close()
        if self._connection is connection:
            self._connection = None
            reason = f"its connection broke, and did not come back in {SECONDS_TO_REDIAL} s"
            self._giving_up = asyncio.get_running_loop().call_later(SECONDS_TO_REDIAL, self._lose, reason)

    def close(self) -> None:
        self.lost.set()
        self._beating.cancel()
        if self._connection:
            self._connection.close()

    def _take(self, connection: Connection) -> None:
        if self._giving_up:
            self._giving_up.cancel()
        if self._connection:
            self._connection.close()
        self._connection, self._silence = connection, 0
        for message in self._posted:
            connection.send(message)

    def _slot(self, key: str) -> "asyncio.Future[Any]":
        return self._heard.setdefault(key, asyncio.get_running_loop().create_future())

    async def _beat(self) -> None:
        while self._silence < self._lost_timeout + _SECONDS_BETWEEN_BEATS:  # the first tick may be a partial one
            before = time.monotonic()
            await asyncio.sleep(_SECONDS_BETWEEN_BEATS)
            # Time in which this node itself stood still is not held against the other.
            self._silence += min(time.monotonic() - before, 1.5 * _SECONDS_BETWEEN_BEATS)
            if self._connection:
                self._connection.send(_BEAT)
        self._lose(f"no heartbeat came for {self._lost_timeout:g} s")

    def _lose(self, reason: str) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self._on_lost(reason)

"""Two nodes' conversation, which outlives any one TCP connection.

Each topic is posted at most once in an attempt. All posts are sent again on a new connection, so a reset loses nothing.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

from rlboot.link.wire import LARGEST_MESSAGE, Connection, WireError, encode
from rlboot.util.console import say
from rlboot.util.records import Record, decode

SECONDS_TO_REDIAL = 3
_SECONDS_BETWEEN_BEATS = 1.0
_SHORTEST_GAP = 5  # seconds without a heartbeat that are worth a warning
_SECONDS_A_GAP_MATTERS = 600
_BEAT = encode("beat")
_MOST_MESSAGES = 64


@dataclass(frozen=True)
class Topic(Generic[Record]):
    key: str
    kind: type[Record]

    def message(self, attempt: int, value: Record) -> bytes:
        return encode(self.key, [attempt, value])


class Channel:
    def __init__(self, other: str, lost_timeout: float, attempt: int = 1) -> None:
        """`other` names the node at the other end."""
        self.other, self._lost_timeout, self._attempt = other, lost_timeout, attempt
        self._posted: dict[int, list[bytes]] = {attempt: []}
        self._heard: dict[tuple[int, str], asyncio.Future[Any]] = {}
        self._connection: Connection | None = None
        self._giving_up: asyncio.TimerHandle | None = None
        self._last_gap, self._gap_ended = 0.0, 0.0
        self.silence = 0.0
        self.loss: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # gives the reason
        self._first_attempt: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._beating = asyncio.create_task(self._beat())

    @property
    def recent_gap(self) -> float:
        """The length of an outage that healed a short while ago, or 0."""
        return self._last_gap if time.monotonic() - self._gap_ended < _SECONDS_A_GAP_MATTERS else 0

    def begin(self, attempt: int) -> None:
        """Drop older attempts' messages. The last one's are still sent, since the other end may lack them."""
        self._attempt = attempt
        self._posted = {number: self._posted.get(number, []) for number in (attempt - 1, attempt)}
        self._heard = {key: slot for key, slot in self._heard.items() if key[0] >= attempt}

    async def catch_up(self) -> int:
        """Begin the attempt that the other end is in, and return its number."""
        ends: list[asyncio.Future[Any]] = [self._first_attempt, self.loss]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if self._first_attempt.done():
            self.begin(self._first_attempt.result())
        return self._attempt

    def post(self, topic: Topic[Record], value: Record) -> None:
        self.post_encoded(topic.message(self._attempt, value))

    def post_encoded(self, message: bytes) -> None:
        self._posted[self._attempt].append(message)
        if self._connection:
            self._connection.send(message)

    async def hear(self, topic: Topic[Record]) -> Record:
        return decode(topic.kind, await asyncio.shield(self._slot(self._attempt, topic.key)))

    async def hear_unless_lost(self, topic: Topic[Record], timeout: float | None = None) -> Record | None:
        heard = self._slot(self._attempt, topic.key)
        await asyncio.wait([heard, self.loss], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return await self.hear(topic) if heard.done() else None

    async def serve(self, connection: Connection) -> None:
        """Use this connection until it breaks, or another takes its place."""
        self._take(connection)
        with suppress(WireError):
            while True:
                self._receive(*await connection.receive(LARGEST_MESSAGE))
        connection.close()
        if self._connection is connection:
            self._connection = None
            reason = f"its connection broke, and did not come back in {SECONDS_TO_REDIAL} s"
            self._giving_up = asyncio.get_running_loop().call_later(SECONDS_TO_REDIAL, self._lose, reason)

    def close(self) -> None:
        self._lose("the link was closed")
        self._beating.cancel()
        if self._connection:
            self._connection.close()

    def _take(self, connection: Connection) -> None:
        if self._giving_up:
            self._giving_up.cancel()
        if self._connection:
            self._connection.close()
        self._connection = connection
        self._end_silence()
        for message in (message for messages in self._posted.values() for message in messages):
            connection.send(message)

    def _receive(self, key: str, body: object) -> None:
        self._end_silence()
        match body:
            case [int(attempt), value] if attempt >= self._attempt:  # the other end may be an attempt ahead
                if not self._first_attempt.done():
                    self._first_attempt.set_result(attempt)
                has_room = (attempt, key) in self._heard or len(self._heard) < _MOST_MESSAGES
                if has_room and not self._slot(attempt, key).done():
                    self._slot(attempt, key).set_result(value)

    def _end_silence(self) -> None:
        if self.silence >= _SHORTEST_GAP and not self.loss.done():
            say(f"warning: no heartbeat came from {self.other} for {self.silence:.0f} s. It is back now.")
            self._last_gap, self._gap_ended = self.silence, time.monotonic()
        self.silence = 0

    def _slot(self, attempt: int, key: str) -> "asyncio.Future[Any]":
        return self._heard.setdefault((attempt, key), asyncio.get_running_loop().create_future())

    async def _beat(self) -> None:
        while self.silence < self._lost_timeout + _SECONDS_BETWEEN_BEATS:  # the first tick may be a partial one
            before = time.monotonic()
            await asyncio.sleep(_SECONDS_BETWEEN_BEATS)
            # Time in which this node itself stood still is not held against the other.
            self.silence += min(time.monotonic() - before, 1.5 * _SECONDS_BETWEEN_BEATS)
            if self._connection:
                self._connection.send(_BEAT)
        self._lose(f"no heartbeat came for {self._lost_timeout:g} s")

    def _lose(self, reason: str) -> None:
        if not self.loss.done():
            self.loss.set_result(reason)

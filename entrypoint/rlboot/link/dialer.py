"""A worker's end of the link: dial the head until it answers, and redial when the connection breaks."""

import asyncio
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from rlboot.link import handshake
from rlboot.link.channel import Channel
from rlboot.link.handshake import Hello, Membership, RefusedError
from rlboot.link.wire import Connection, WireError
from rlboot.specs.facts import Facts
from rlboot.specs.settings import Settings
from rlboot.util.deadline import within
from rlboot.util.wording import node_label

_SECONDS_TO_CONNECT = 5
_SECONDS_TO_RECONNECT = 1
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Dialer:
    def __init__(self, head: str, membership: Membership, settings: Settings, facts_at: Callable[[str], Facts]) -> None:
        """`facts_at` gives this node's facts, once its own address on the way to the head is known."""
        self._head, self._membership, self._settings, self._facts_at = head, membership, settings, facts_at
        self._process = secrets.token_hex(8)
        self._keeper: asyncio.Task[None] | None = None
        self.obstacle = "its name does not resolve"

    async def join(self, patience: float = 0) -> Channel:
        """Keeps trying until it is cancelled or refused. For `patience` seconds, it waits for its rank to be free."""
        started = time.monotonic()
        while True:
            for address in await self._resolve():
                try:
                    connection = await self._dial(address, is_redial=False)
                except RefusedError as reason:
                    if handshake.TAKEN not in str(reason) or time.monotonic() - started >= patience:
                        raise
                    self.obstacle, connection = str(reason), None
                if connection:
                    channel = Channel(node_label(0, self._head), self._settings.lost_timeout)
                    self._keeper = asyncio.create_task(self._keep(channel, connection))
                    return channel
            await asyncio.sleep(min(_LONGEST_PAUSE, _SHORTEST_PAUSE + (time.monotonic() - started) / 50))

    async def _keep(self, channel: Channel, connection: Connection) -> None:
        await channel.serve(connection)
        with suppress(RefusedError):  # another head has the address now, so ours is lost
            while not channel.loss.done():
                if again := await self._dial(connection.remote_address, is_redial=True):
                    await channel.serve(again)
                await asyncio.sleep(_SHORTEST_PAUSE)

    async def _dial(self, address: str, *, is_redial: bool) -> Connection | None:
        try:
            opening = asyncio.open_connection(address, self._settings.port)
            timeout = _SECONDS_TO_RECONNECT if is_redial else _SECONDS_TO_CONNECT
            connection = Connection(*await within(timeout, opening))
        except OSError as error:
            refused = isinstance(error, ConnectionRefusedError)
            self.obstacle = "connection refused" if refused else f"{address} does not answer"
            return None
        hello = Hello(
            self._membership, self._facts_at(connection.local_address), self._process, is_redial, handshake.PROTOCOL
        )
        try:
            greeting = handshake.as_worker(connection, self._settings.token, hello)
            await within(handshake.SECONDS_ALLOWED, greeting)
        except BaseException as error:
            connection.close()
            if not isinstance(error, WireError | TimeoutError):
                raise
            self.obstacle = f"the program that listens on {address} is not rlboot"
            return None
        return connection

    async def _resolve(self) -> list[str]:
        found: Future[list[str]] = Future()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                entries = socket.getaddrinfo(self._head, None, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError):
                entries = []
            entries.sort(key=lambda entry: entry[0] != socket.AF_INET)  # Ray is surest with IPv4
            found.set_result([str(entry[4][0]) for entry in entries])

        # Not asyncio's own threads: at exit, it would wait for a look-up that hangs.
        threading.Thread(target=look_up, daemon=True).start()
        return await asyncio.wrap_future(found)

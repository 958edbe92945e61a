"""The head's end of the link: admit one worker for each rank, and refuse everything else."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rlboot.link import handshake
from rlboot.link.channel import Channel, Topic
from rlboot.link.handshake import Hello, Membership, RefusedError
from rlboot.link.wire import Connection, WireError
from rlboot.specs.facts import Facts
from rlboot.specs.settings import Settings
from rlboot.util.console import say
from rlboot.util.deadline import within
from rlboot.util.records import Record

_MOST_STRANGERS = 1024
_COMPLAINTS_PRINTED = 20
_ADMITTED = Topic("admitted", bool)  # like every message it has the attempt's number, which a replacement lacks


@dataclass(frozen=True)
class Peer:
    facts: Facts
    process: str
    channel: Channel


class Hub:
    def __init__(self, membership: Membership, settings: Settings) -> None:
        self._membership, self._settings, self._attempt = membership, settings, 1
        self.on_join: Callable[[Peer], None] = lambda _peer: None
        self.on_version_mismatch: Callable[[str], None] = lambda _reason: None
        self.peers: dict[int, Peer] = {}
        self.given_up: list[int] = []  # the ranks that the job goes on without
        # The head's own address, as the first worker reached it.
        self.first_contact: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.complete = asyncio.Event()
        self._announced: list[bytes] = []
        self._strangers: dict[Connection, None] = {}  # a set that keeps its order
        self._complaints = 0
        self._server: asyncio.Server | None = None
        if membership.nodes == 1:
            self.complete.set()

    async def listen(self) -> None:
        if not self._server:
            self._server = await asyncio.start_server(self._accept, port=self._settings.port, backlog=_MOST_STRANGERS)

    def begin(self, attempt: int) -> None:
        self._attempt, self._announced = attempt, []
        for peer in self.peers.values():
            peer.channel.begin(attempt)

    @property
    def members(self) -> tuple[Facts, ...]:
        return tuple(peer.facts for _rank, peer in sorted(self.peers.items()))

    def missing(self) -> list[int]:
        return sorted(set(range(1, self._membership.nodes)).difference(self.peers, self.given_up))

    def release(self, rank: int) -> None:
        """Free a lost worker's rank for its replacement."""
        self.peers.pop(rank).channel.close()
        self.complete.clear()

    def give_up_the_missing(self) -> None:
        self.given_up += self.missing()
        self.complete.set()

    def announce(self, topic: Topic[Record], value: Record) -> None:
        """Post to every worker, those that join later included."""
        self._announced.append(topic.message(self._attempt, value))
        for peer in self.peers.values():
            peer.channel.post_encoded(self._announced[-1])

    async def await_all(self, topic: Topic[Record]) -> None:
        """Never returns if a worker is lost first. Whoever watches for that cancels the wait."""
        for peer in list(self.peers.values()):
            await peer.channel.hear(topic)

    async def collect(self, topic: Topic[Record], timeout: float | None = None) -> dict[int, Record]:
        """Each worker's post on a topic, by rank. Workers that are lost, or too late, are left out."""
        peers = dict(self.peers)
        posts = await asyncio.gather(*(peer.channel.hear_unless_lost(topic, timeout) for peer in peers.values()))
        return {rank: post for rank, post in zip(peers, posts, strict=True) if post is not None}

    def close(self) -> None:
        if self._server:
            self._server.close()
        for stranger in self._strangers:
            stranger.close()
        for peer in self.peers.values():
            peer.channel.close()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.CancelledError):  # at rlboot's end. Some versions of Python would log it as an error.
            await self._serve(Connection(reader, writer))

    async def _serve(self, connection: Connection) -> None:
        if len(self._strangers) >= _MOST_STRANGERS:
            next(iter(self._strangers)).close()
        self._strangers[connection] = None
        try:
            greeting = handshake.as_head(connection, self._settings.token, self._admit)
            hello = await within(handshake.SECONDS_ALLOWED, greeting)
        except (RefusedError, WireError, TimeoutError) as reason:
            self._complain(f"refused a connection from {connection.remote_address}: {str(reason) or 'it was silent'}")
            connection.close()
            return
        finally:
            del self._strangers[connection]
        if not self.first_contact.done():
            self.first_contact.set_result(connection.local_address)
        await self.peers[hello.facts.rank].channel.serve(connection)

    def _admit(self, hello: Hello) -> None:
        facts, theirs, ours = hello.facts, hello.membership, self._membership
        if theirs.job and ours.job and theirs.job != ours.job:
            raise RefusedError(f"it belongs to another job, {theirs.job[:80]!r}")
        if theirs.hosts and ours.hosts and theirs.hosts != ours.hosts:
            raise RefusedError("it belongs to another job, with another list of hosts")
        if theirs.nodes != ours.nodes or not 0 < facts.rank < ours.nodes:
            raise RefusedError(f"it is rank {facts.rank} of {theirs.nodes} nodes, but the head's job has {ours.nodes}")
        if holder := self.peers.get(facts.rank):
            if holder.process != hello.process:
                raise RefusedError(
                    f"rank {facts.rank} {handshake.TAKEN}, by {holder.facts.name}, or this node was restarted"
                )
            return
        if facts.rank in self.given_up:
            raise RefusedError(f"the job has gone on without rank {facts.rank}")
        if hello.is_redial:
            raise RefusedError("it belongs to an earlier run of this job")
        if hello.protocol != handshake.PROTOCOL:
            self.on_version_mismatch(f"The image on {facts.label} is not the head's: it has another version of rlboot.")
            raise RefusedError(handshake.ANOTHER_VERSION)
        channel = Channel(facts.label, self._settings.lost_timeout, self._attempt)
        self.peers[facts.rank] = Peer(facts, hello.process, channel)
        for message in (_ADMITTED.message(self._attempt, True), *self._announced):
            channel.post_encoded(message)
        self.on_join(self.peers[facts.rank])
        if len(self.peers) + len(self.given_up) == ours.nodes - 1:
            self.complete.set()

    def _complain(self, complaint: str) -> None:
        self._complaints += 1
        if self._complaints <= _COMPLAINTS_PRINTED:
            say(complaint + ("; no more of these will be printed" if self._complaints == _COMPLAINTS_PRINTED else ""))

"""The link over real sockets on loopback."""

import asyncio
import contextlib
import functools
from dataclasses import replace

import pytest

from rlboot.link import channel, handshake
from rlboot.link.channel import Topic
from rlboot.link.dialer import Dialer
from rlboot.link.handshake import Hello, Membership, RefusedError
from rlboot.link.hub import Hub
from rlboot.link.wire import Connection, encode
from rlboot.specs.settings import Settings
from rlboot.system.network import free_port
from rlboot.util.deadline import within
from support.facts import facts

NEWS, REPLY = Topic("news", str), Topic("reply", int)


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 60))

    return run


class Job:
    def __init__(self, nodes=3, **settings):
        self.membership = Membership("job", nodes)
        self.settings = Settings(**{"port": free_port(), "token": "secret", **settings})
        self.hub = Hub(self.membership, self.settings)

    async def join(self, rank, membership=None, **settings):
        dialer = Dialer(
            "localhost", membership or self.membership, replace(self.settings, **settings), lambda _: facts(rank)
        )
        return await dialer.join()

    async def is_undisturbed(self, worker):
        self.hub.announce(NEWS, "still here")
        ends = [worker, *(peer.channel for peer in self.hub.peers.values())]
        return await worker.hear(NEWS) == "still here" and not any(end.loss.done() for end in ends)


@contextlib.asynccontextmanager
async def listening(**options):
    job = Job(**options)
    await job.hub.listen()
    yield job
    job.hub.close()


@contextlib.asynccontextmanager
async def wire_tap(port):
    """A relay between a worker and the head that the test can read, reset or silence."""
    seen, writers, flowing = bytearray(), [], asyncio.Event()
    flowing.set()

    async def copy(reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                await flowing.wait()
                seen.extend(data)
                writer.write(data)

    async def relay(reader, writer):
        head_reader, head_writer = await asyncio.open_connection("127.0.0.1", port)
        writers.extend([writer, head_writer])
        await asyncio.gather(copy(reader, head_writer), copy(head_reader, writer))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    server.port, server.seen, server.flowing = server.sockets[0].getsockname()[1], seen, flowing
    server.reset = lambda: [writer.transport.abort() for writer in writers]
    yield server
    server.close()


@in_a_loop
async def test_workers_may_start_first_and_latecomers_hear_what_they_missed():
    job = Job()
    early = asyncio.create_task(job.join(1))
    await asyncio.sleep(0.2)
    await job.hub.listen()
    await early
    job.hub.announce(NEWS, "before you came")
    assert job.hub.missing() == [2]
    assert await (await job.join(2)).hear(NEWS) == "before you came"
    assert job.hub.complete.is_set()
    job.hub.close()


@in_a_loop
async def test_a_worker_that_is_refused_again_and_again_still_keeps_its_deadline():
    job, tasks_before = Job(), asyncio.all_tasks()
    attempts = [within(0.05 + rank / 1000, job.join(1)) for rank in range(200)]
    assert {type(error) for error in await asyncio.gather(*attempts, return_exceptions=True)} == {TimeoutError}
    await asyncio.sleep(0.1)
    assert asyncio.all_tasks() == tasks_before


@in_a_loop
async def test_the_head_holds_256_peers():
    async with listening(nodes=257) as job:
        workers = await asyncio.gather(*(job.join(rank) for rank in range(1, 257)))
        for rank, worker in enumerate(workers, 1):
            worker.post(REPLY, -rank)
        assert await job.hub.collect(REPLY) == {rank: -rank for rank in range(1, 257)}


@pytest.mark.parametrize(
    ("stranger", "reason"),
    [
        ({"rank": 2, "token": "wrong"}, "RLBOOT_TOKEN"),
        ({"rank": 2, "token": None}, "RLBOOT_TOKEN"),
        ({"rank": 1}, "already taken, by host-1, or this node was restarted"),
        ({"rank": 0}, "rank 0 of 3"),
        ({"rank": 2, "membership": Membership("other", 3)}, "another job"),
        ({"rank": 2, "membership": Membership("job", 4)}, "of 4 nodes"),
    ],
)
@in_a_loop
async def test_a_node_that_does_not_belong_is_told_why(stranger, reason):
    async with listening() as job:
        worker = await job.join(1)
        with pytest.raises(RefusedError, match=reason):
            await job.join(**stranger)
        assert job.hub.missing() == [2]
        assert await job.is_undisturbed(worker)


@pytest.mark.parametrize(
    "junk",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x00\x00\x00\x02\xff\xfe",
        (15000).to_bytes(4, "big") + b"[" * 15000,
        encode("hello", {"hello": 1, "nonce": "", "proof": ""}),
        encode("hello", "x" * 100_000),
        encode("alarm", {"outcome": "lost", "exit_code": 70, "message": ""}),
    ],
    ids=["silence", "http", "not text", "deep", "malformed", "oversized", "no hello"],
)
@in_a_loop
async def test_junk_is_hung_up_on(junk, monkeypatch):
    async with listening(token=None) as job:
        worker = await job.join(1)
        monkeypatch.setattr(handshake, "SECONDS_ALLOWED", 0.2)
        reader, writer = await asyncio.open_connection("127.0.0.1", job.settings.port)
        writer.write(junk)
        with contextlib.suppress(ConnectionResetError):
            await reader.read()
        assert job.hub.missing() == [2]
        assert await job.is_undisturbed(worker)


@in_a_loop
async def test_a_worker_does_not_trust_a_head_that_cannot_prove_the_token():
    async def impostor(_reader, writer):
        writer.write(encode("challenge", "nonce") + encode("welcome", "guess"))
        await asyncio.sleep(1)

    job = Job()
    await asyncio.start_server(impostor, "127.0.0.1", job.settings.port)
    with pytest.raises(RefusedError, match="RLBOOT_TOKEN"):
        await job.join(1)


@in_a_loop
async def test_a_reset_loses_nothing_and_the_token_never_crosses():
    async with listening(nodes=2) as job, wire_tap(job.settings.port) as tap:
        worker = await job.join(1, port=tap.port)
        tap.reset()
        worker.post(REPLY, 7)
        assert await job.is_undisturbed(worker)
        assert await job.hub.collect(REPLY) == {1: 7}
        assert tap.seen.count(b'["welcome"') == 2
        assert b"secret" not in tap.seen


@pytest.mark.parametrize(("fault", "why"), [("broken", "connection broke"), ("silent", "no heartbeat")])
@in_a_loop
async def test_both_ends_notice_a_loss(fault, why, monkeypatch):
    monkeypatch.setattr(channel, "SECONDS_TO_REDIAL", 0.2)
    async with listening(nodes=2, lost_timeout=0.5) as job, wire_tap(job.settings.port) as tap:
        worker = await job.join(1, port=tap.port)
        if fault == "broken":
            tap.close()
            tap.reset()
        else:
            tap.flowing.clear()
        assert why in await worker.loss
        assert why in await job.hub.peers[1].channel.loss
        assert await job.hub.collect(REPLY) == {}


@in_a_loop
async def test_each_attempt_has_its_own_messages_whichever_end_begins_it_first():
    async with listening(nodes=2) as job, wire_tap(job.settings.port) as tap:
        worker = await job.join(1, port=tap.port)
        for attempt in range(1, 101):
            job.hub.begin(attempt)
            job.hub.announce(NEWS, f"attempt {attempt}")
            if attempt == 50:
                tap.reset()
            await asyncio.sleep(0)
            worker.begin(attempt)
            assert await worker.hear(NEWS) == f"attempt {attempt}"
            worker.post(REPLY, attempt)
            assert await job.hub.collect(REPLY) == {1: attempt}


@in_a_loop
async def test_a_worker_with_another_protocol_is_refused_and_the_head_need_not_wait_for_it():
    async with listening(nodes=2) as job:
        job.hub.on_version_mismatch = (reasons := []).append
        connection = Connection(*await asyncio.open_connection("127.0.0.1", job.settings.port))
        with pytest.raises(RefusedError, match="different versions"):
            await handshake.as_worker(connection, "secret", Hello(job.membership, facts(1), "process", False))
        assert "another version of rlboot" in reasons[0]

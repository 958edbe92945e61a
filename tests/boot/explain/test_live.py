"""The search of a running job's output."""

import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.explain.causes import CAUSES
from rlboot.explain.explainer import Explainer
from rlboot.explain.sieve import Sieve
from rlboot.supervisor import backlog
from rlboot.supervisor.observer import Observer
from rlboot.trainers.verl import Verl
from support.logs import OOM

PHRASES = sorted(
    {sign.phrase.lower().encode() for cause in CAUSES for sign in cause.signs} | {b"error 404 from the hub"}
)


@given(st.lists(st.one_of(st.sampled_from(PHRASES), st.sampled_from(PHRASES).map(bytes.upper), st.binary(max_size=9))))
def test_the_sieve_finds_what_plain_searches_do(pieces):
    text = b"".join(pieces)
    assert Sieve(PHRASES).found_in(text) == {phrase for phrase in PHRASES if phrase in text.lower()}


@pytest.mark.parametrize("disk", ["roomy", "a small ring", "full"])
@pytest.mark.parametrize("at", [0, 17, 39])
def test_a_cause_in_a_flood_is_found_wherever_it_stands(monkeypatch, disk, at):
    if disk == "a small ring":
        monkeypatch.setattr(backlog, "LARGEST", 150_000)
    elif disk == "full":
        monkeypatch.setattr(backlog.tempfile, "TemporaryFile", lambda **options: open("/dev/full", "r+b", **options))  # noqa: PTH123, SIM115
    observer = Observer(Verl(), None, [].extend)
    for number in range(40):
        observer.read(f"{OOM * (number == at)}\n".encode() + b"noise\n" * (6000 + 100 * number))
    assert asyncio.run(observer.explainer()).explanation().evidence == OOM


def test_the_steps_of_a_flood_do_not_hold_the_job_up_and_none_is_lost():
    observer = Observer(Verl(), None, (logged := []).extend)
    for step in range(40):
        observer.read(f"step:{step} - critic/score/mean:0.5\n".encode() + b"noise\n" * 9000)
    assert logged == []
    asyncio.run(observer.finish())
    assert [each.step for each in logged] == list(range(40))


def test_a_flood_leaves_the_disk_once_it_has_passed():
    async def flood():
        observer = Observer(Verl(), None, [].extend)
        working = asyncio.create_task(observer.backlog.work_off())
        for line in (OOM, "step:1 - critic/score/mean:0.5", "step:2 - critic/score/mean:0.5"):
            observer.read(f"{line}\n".encode() + b"noise\n" * 9000)
        while os.fstat(observer.backlog._file.fileno()).st_size:
            await asyncio.sleep(0.01)
        working.cancel()
        return (await observer.explainer()).explanation()

    assert asyncio.run(asyncio.wait_for(flood(), 60)) is None  # it trained past that


def test_a_running_job_is_not_blamed_for_what_it_survived():
    explainer = Explainer()
    explainer.read(f"{OOM}\n".encode())
    explainer.next_step()
    assert explainer.explanation().cause == "gpu-oom"
    explainer.next_step()
    assert explainer.explanation() is None

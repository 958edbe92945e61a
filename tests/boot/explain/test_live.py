"""The search of a running job's output."""

import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.explain import backlog
from rlboot.explain.causes import CAUSES
from rlboot.explain.explainer import Explainer
from rlboot.explain.sieve import Sieve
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
    output = backlog.Backlog()
    for number in range(40):
        output.add(f"{OOM * (number == at)}\n".encode() + b"noise\n" * (6000 + 100 * number), has_a_step=False)
    assert asyncio.run(output.explanation()).evidence == OOM


def test_a_flood_leaves_the_disk_once_it_has_passed():
    async def flood():
        output = backlog.Backlog()
        working = asyncio.create_task(output.work_off())
        for has_a_step in (False, True, True):
            output.add(f"{OOM * (not has_a_step)}\n".encode() + b"noise\n" * 9000, has_a_step=has_a_step)
        while os.fstat(output._file.fileno()).st_size:
            await asyncio.sleep(0.01)
        working.cancel()
        return await output.explanation()

    assert asyncio.run(asyncio.wait_for(flood(), 60)) is None  # it trained past that


def test_a_running_job_is_not_blamed_for_what_it_survived():
    explainer = Explainer()
    explainer.read(f"{OOM}\n".encode())
    explainer.next_step()
    assert explainer.explanation().cause == "gpu-oom"
    explainer.next_step()
    assert explainer.explanation() is None

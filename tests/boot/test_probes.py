import asyncio
import os
import sys

import pytest

from rlboot import probes
from rlboot.preflight import devices
from rlboot.probes import Reply
from rlboot.specs.verdict import VerdictError
from rlboot.system.processes import TIMED_OUT, Processes
from rlboot.util.files import save
from support.facts import facts


def test_nothing_that_a_probe_prints_is_taken_for_its_answer(monkeypatch):
    program = "from rlboot.probes import answer; answer('an ANSWER {'); print('ANSWER [')"
    monkeypatch.setattr(probes, "command", lambda _name: [sys.executable, "-c", program])

    async def ask():
        return await probes.run(Processes(), os.environ, 60, "any")

    assert asyncio.run(ask()).answer == "an ANSWER {"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(None, 139, ""), "The gpu-test was killed by SIGSEGV"),
        (Reply("all-reduce", TIMED_OUT, ""), "The all-reduce did not finish in 900 s"),
        (Reply("all-reduce", 1, ""), "The all-reduce exited with code 1"),
    ],
)
def test_a_device_test_that_crashes_or_hangs_refuses_the_job(reply, words):
    with pytest.raises(VerdictError, match=words):
        devices.judge(reply, ["gpu-test", "all-reduce"], [facts()])


def test_a_device_test_that_never_began_only_warns():
    said = devices.judge(Reply(None, 1, "No module named 'torch'"), ["gpu-test"], [facts()])
    assert said.startswith("warning: could not run gpu-test")


def test_a_file_that_cannot_be_saved_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        save(tmp_path / "file/below", "text")

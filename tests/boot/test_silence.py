import asyncio
from types import SimpleNamespace

import pytest

from rlboot.supervisor import silence as silence_module
from rlboot.supervisor import stall
from rlboot.supervisor.observer import Observer
from rlboot.supervisor.silence import DEFAULT_SECONDS, Silence
from rlboot.trainers.verl import Verl

STATUS = "(TaskRunnerV1 pid=1) INFO:2026-01-01 00:00:00,000:pending: 0, running: {}, finished: 0, failure: 0"


def silent_for(*lines):
    """The silence after lines that come ten seconds apart."""
    now = [0]
    silence = Silence(None, Verl.status_line, lambda: now[0])
    for line in lines:
        now[0] += 10
        silence.hear(f"{line}\n".encode())
    return silence.seconds


@pytest.mark.parametrize(
    "chatter",
    [
        "\x1b[33m(autoscaler +1m5s)\x1b[0m Error: No available node types can fulfill resource request {'GPU': 1.0}.",
        "\x1b[33m(raylet, ip=192.0.2.2)\x1b[0m file_system_monitor.cc:116: /tmp/ray is over 95% full",
        "(pid=gcs_server) something periodic",
        "[2026-01-01 00:00:00,123 W 97 97] rpc_client.h:153: retrying",
        "  ",
        STATUS.format(8),
    ],
)
def test_chatter_is_not_progress(chatter):
    assert silent_for("working", chatter, chatter) == 20
    assert silent_for("working", chatter, f"{chatter}\nworking") == 0


def test_verls_status_is_progress_when_its_counts_move():
    assert silent_for(STATUS.format(8), STATUS.format(7)) == 0


def test_the_default_deadline_grows_with_the_longest_silence():
    now = [0]
    silence = Silence(None, None, lambda: now[0])
    assert silence.allowed == DEFAULT_SECONDS == 7200
    now[0] = 3000
    silence.hear(b"a slow step\n")
    assert silence.allowed == 15000


@pytest.mark.parametrize(
    ("timeout", "output", "is_ended"),
    [
        (None, b"step:1 - critic/score/mean:0.5\n", True),
        (None, b"logging to train.log\n", False),
        (0.05, b"logging to train.log\n", True),
        (0, b"step:1 - critic/score/mean:0.5\n", False),
    ],
)
def test_only_a_job_that_is_surely_stuck_is_ended_and_all_are_warned_first(monkeypatch, timeout, output, is_ended):
    said = []
    monkeypatch.setattr(silence_module, "DEFAULT_SECONDS", 0.05)
    monkeypatch.setattr(silence_module, "_TIMES_THE_LONGEST_SILENCE", 0)
    monkeypatch.setattr(stall, "say", said.append)
    observer = Observer(Verl(), timeout, [].extend)
    observer.read(output)
    job = SimpleNamespace(is_making_noise=bool)

    async def watch():
        watching = asyncio.create_task(stall.until_stalled(timeout, job, observer))
        while not watching.done() and len(said) < 4:
            await asyncio.sleep(0.01)
        return watching.done()

    assert asyncio.run(watch()) is is_ended
    assert all(("It is ended at" if is_ended else "It is left running") in warning for warning in said)

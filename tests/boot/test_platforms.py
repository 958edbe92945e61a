"""Loopback nodes on platforms that need more than discovery: at the start, and at the end."""

import asyncio
import json
import time

import pytest

from rlboot.platforms.sagemaker import ending
from rlboot.system.network import free_port
from support import uploader

NOT_MANUAL = {"RLBOOT_RANK": ""}


def test_a_node_on_sagemaker_stays_until_its_checkpoint_is_uploaded(nodes, tmp_path):
    (folder := tmp_path / "checkpoints").mkdir()
    (folder / "restored").touch()
    (tmp_path / "config.json").write_text(json.dumps({"LocalPath": str(folder)}))
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib; from rlboot.system import uploads; uploads.CONFIG = pathlib.Path('config.json')"
    )
    job = "touch checkpoints/new checkpoints/new.sagemaker-uploading"
    head = nodes.start(job, SM_HOSTS="localhost", SM_CURRENT_HOST="localhost", **NOT_MANUAL)
    head.await_log("for SageMaker to upload 1 file")
    time.sleep(1.5)
    assert head.process.poll() is None
    uploader.finish(folder)
    assert head.exit_code == 0
    assert "not confirmed" not in head.log


@pytest.mark.parametrize(
    ("begin", "timeout", "is_killed"),
    [(id, 900, False), (uploader.begin, 0.3, False), (uploader.begin, 900, True)],
    ids=["no markers", "too slow", "about to be killed"],
)
def test_the_wait_for_uploads_is_bounded(tmp_path, monkeypatch, begin, timeout, is_killed):
    notes = []
    uploader.sync(monkeypatch, tmp_path)
    begin(tmp_path)
    monkeypatch.setattr(ending, "say", notes.append)
    monkeypatch.setattr(ending, "_SECONDS_BETWEEN_LOOKS", 0.01)
    monkeypatch.setattr(ending, "_SECONDS_FOR_AN_IDLE_UPLOADER", 0.2)

    async def wait():
        must_leave = asyncio.create_task(asyncio.sleep(0.3 if is_killed else 900))
        await asyncio.wait_for(ending.await_uploads(0, timeout, must_leave), 20)

    asyncio.run(wait())
    assert "has not confirmed the upload of 1 file" in notes[-1]


def test_a_restarted_worker_of_a_jobset_waits_for_the_new_head(nodes):
    def start(script, index):
        return nodes.start(script, next(labels), 2, JOB_COMPLETION_INDEX=str(index), **NOT_MANUAL)

    labels = iter(range(4))
    old = [start("echo running; sleep 99", index) for index in range(2)]
    old[0].await_log("running")
    worker = start("true", 1)
    old[0].await_log("already taken")
    old[0].process.terminate()
    assert old[0].exit_code == 143
    assert start("true", 0).exit_code == 0
    assert worker.exit_code == 0


def test_on_tractorun_the_link_takes_the_port_that_was_reserved_for_the_head(nodes, tmp_path):
    (package := tmp_path / "tractorun/backend").mkdir(parents=True)
    (package / "generic.py").write_text("GenericBackend = object")
    (package.parent / "__init__.py").touch()
    given = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    (package.parent / "run.py").write_text(f"import os\ndef prepare_and_get_toolbox(backend): os.environ |= {given}")
    both = []
    for rank in range(2):
        config = tmp_path / f"config-{rank}.json"
        config.write_text(json.dumps({"mesh": {"node_count": 2, "process_per_node": 1}, "node_index": rank}))
        both.append(nodes.start("true", rank, 2, TRACTO_CONFIG=str(config), RLBOOT_PORT="", **NOT_MANUAL))
    assert [node.exit_code for node in both] == [0, 0]
    assert f"looking for the head at 127.0.0.1:{given['MASTER_PORT']}" in both[1].log

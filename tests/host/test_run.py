"""The run folder, and stopping, with fake containers. containers/test_run.py uses real ones."""

import json
import signal
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from docker.errors import NotFound

from rlbake import smoke
from rlbake.cluster import results, run
from rlbake.cluster.plan import Request
from rlbake.errors import BadInputError


def test_runs_that_start_together_get_different_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        folders = {stack.enter_context(results.locked(None)) for _ in range(5)}
    assert len(folders) == 5
    assert set(Path("runs").rglob("*")) == folders


def test_a_folder_is_locked_under_any_name_until_its_run_ends(tmp_path):
    (tmp_path / "link").symlink_to(out := tmp_path / "out")
    with results.locked(out), pytest.raises(BadInputError, match="Another run is using"):
        ExitStack().enter_context(results.locked(tmp_path / "link"))
    with results.locked(out):
        assert list(out.iterdir()) == []


def test_smoke_changes_nothing_in_a_folder_that_is_in_use(tmp_path):
    (tmp_path / smoke.RESULTS).write_text("kept")
    with results.locked(tmp_path), pytest.raises(BadInputError, match="Another run is using"):
        smoke.run_tier(None, "image", "static", tmp_path)
    assert (tmp_path / smoke.RESULTS).read_text() == "kept"


def interrupt(*_arguments):
    signal.raise_signal(signal.SIGTERM)


def node(*, exits_at_sigterm=1, exit_code=143):
    """A container that drops SIGTERMs until the given one."""
    container, exited, signals = mock.Mock(), threading.Event(), []

    def kill(name):
        signals.append(name)
        if name == "SIGKILL" or len(signals) == exits_at_sigterm:
            container.wait.return_value = {"StatusCode": 137 if name == "SIGKILL" else exit_code}
            exited.set()

    def frames():
        exited.wait(30)
        yield None, None

    container.kill.side_effect = kill
    container.remove.side_effect = lambda **_options: exited.set()
    container.attach.return_value = frames()
    container.get_archive.side_effect = NotFound("no such folder")
    return container


@pytest.fixture
def run_on(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_SIGTERMS", 0)
    monkeypatch.setattr(run.gpus, "on_host", lambda *_arguments: [])
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/step").write_text("saved")

    def start(nodes, on_create=lambda: None):
        client, waiting = mock.MagicMock(), iter(nodes)
        client.containers.create.side_effect = lambda *_arguments, **_options: on_create() or next(waiting)
        return run.run(client, Request("image", [], tmp_path, len(nodes)))

    return start


def test_after_an_interrupt_no_more_containers_are_created(run_on):
    first, second = node(), node()
    assert run_on([first, second], on_create=interrupt) == 143
    first.start.assert_not_called()
    first.remove.assert_called_once()
    assert second.mock_calls == []


def test_an_interrupt_ends_the_copy_of_checkpoints_and_loses_none(run_on, tmp_path):
    first, second = node(), node()
    first.put_archive.side_effect = interrupt
    assert run_on([first, second]) == 143
    second.put_archive.assert_not_called()
    first.start.assert_not_called()
    assert (tmp_path / "checkpoints/step").read_text() == "saved"
    assert json.loads((tmp_path / "report.json").read_text())["outcome"] == "stopped"


def test_sigterm_is_repeated_until_the_node_exits_and_no_further_node_starts(run_on):
    first, second = node(exits_at_sigterm=3), node()
    first.start.side_effect = interrupt
    assert run_on([first, second]) == 143
    assert first.kill.call_args_list[:3] == [mock.call("SIGTERM")] * 3
    second.start.assert_not_called()


def test_a_second_interrupt_kills_the_nodes_and_is_still_a_stop(run_on):
    only = node(exits_at_sigterm=None)
    only.start.side_effect = lambda: [interrupt(), interrupt()]
    assert run_on([only]) == 143
    only.kill.assert_called_with("SIGKILL")


def test_a_job_that_finishes_as_it_is_interrupted_keeps_its_exit_code(run_on):
    only = node(exit_code=0)
    only.start.side_effect = interrupt
    assert run_on([only]) == 0

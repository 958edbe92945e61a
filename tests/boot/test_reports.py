"""The report and the verdict, on nodes that share a disk, restart, or cannot write."""

import json
import signal
import time

import pytest

from support.programs import rlboot

NOT_WRITABLE = "/proc/no-such-folder"


def test_the_verdict_is_the_last_line_though_hundreds_of_processes_end_with_the_job(nodes):
    script = "for _ in {1..400}; do (setsid sleep 999 &); done; exit 7"
    for node in [nodes.start(script, rank, size=2) for rank in range(2)]:
        assert node.exit_code == 7
        assert node.log.splitlines()[-1].startswith("rlboot: failed (exit 7)")
        assert "Traceback" not in node.log


def test_a_node_leaves_no_temporary_file(nodes, tmp_path):
    assert nodes.start("true").exit_code == 0
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize(("rank", "jobs_own"), [(1, "report.json"), (0, "report-earlier.json")])
def test_a_node_that_is_restarted_alone_does_not_destroy_the_jobs_report(nodes, tmp_path, rank, jobs_own):
    shared = {"RLBOOT_OUTPUT": str(tmp_path / "shared")}
    assert nodes.start("exit 7", **shared).exit_code == 7
    for _ in range(2):
        assert nodes.start("true", rank, size=2, RLBOOT_JOIN_TIMEOUT="1", **shared).exit_code == 69
    assert json.loads((tmp_path / "shared" / jobs_own).read_text())["exit_code"] == 7


def test_a_head_that_cannot_write_its_report_refuses_the_job(nodes):
    head = nodes.start("echo ran", RLBOOT_OUTPUT=NOT_WRITABLE)
    assert head.exit_code == 65
    assert "ran\n" not in head.log
    assert "the report is" not in head.log


def test_a_worker_that_cannot_write_its_copy_is_only_warned_of(nodes):
    head = nodes.start("true", size=2)
    nodes.start("true", rank=1, size=2, RLBOOT_OUTPUT=NOT_WRITABLE)
    assert head.exit_code == 0
    assert "output: warning: The report could not be written on node 1" in head.log


def test_an_outage_that_healed_is_logged_and_cited_when_the_job_then_fails(nodes, tmp_path):
    script = "echo running; until [ -e go ]; do sleep 0.1; done; exit 1"
    head, worker = (nodes.start(script, rank, size=2) for rank in range(2))
    worker.await_log("running")
    worker.process.send_signal(signal.SIGSTOP)
    time.sleep(7)
    worker.process.send_signal(signal.SIGCONT)
    head.await_log("warning: no heartbeat came from node 1")
    (tmp_path / "go").touch()
    assert "had been silent for" in worker.report["message"]


@pytest.mark.parametrize(("flags", "is_shown"), [([], False), (["--traceback"], True)])
def test_a_traceback_is_shown_only_when_it_is_asked_for(flags, is_shown):
    done = rlboot(*flags, "explain", "/no/such/log")
    assert done.returncode == 64
    assert ("Traceback" in done.stderr) is is_shown


def test_a_worker_that_hangs_after_the_heads_ranks_have_ended_is_a_stall(nodes):
    head, _worker = (nodes.start("sleep $((RLBOOT_RANK * 999))", n, size=2, RLBOOT_STALL_TIMEOUT="2") for n in range(2))
    assert head.exit_code == 75

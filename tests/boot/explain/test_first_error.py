"""What is quoted when the cause is unknown, or is only a symptom."""

import pytest

from support.logs import ACTOR, CRASH, LINES, MISTAKE, MY_FRAME, STEP, TRACEBACK, read
from support.nodes import Nodes

DEAD_ACTOR = "ray.exceptions.ActorDiedError: The actor died."
HYDRAS_END = "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."


def evidence(*texts, prefix=""):
    by_line, at_once = read(*texts, prefix=prefix)
    assert by_line.diagnosis() == at_once.diagnosis()
    return getattr(at_once.diagnosis(), "evidence", None)


def test_an_unknown_error_comes_with_its_node_and_the_users_frame_and_without_wrappers():
    wrappers = [
        "ray.exceptions.RayTaskError(KeyError): ray::TaskRunner.run() (pid=1, ip=192.0.2.1, actor_id=a)",
        "ray.exceptions.RayTaskError(KeyError): ray::Judge.score() (pid=2, ip=192.0.2.2, actor_id=b)",
    ]
    found = evidence(CRASH, TRACEBACK[0], *wrappers, *TRACEBACK[1:], MISTAKE, HYDRAS_END)
    assert found == f"In Judge.score() (pid=2, ip=192.0.2.2)\n{MY_FRAME}\n{MISTAKE}"


@pytest.mark.parametrize(
    "error",
    [
        MISTAKE,
        "NotImplementedError",
        "pyarrow.lib.ArrowInvalid: cannot mix lists and text",
        "socket.gaierror: [Errno -2] Name or service not known",
        "Fatal Python error: Segmentation fault",
        "  what():  the allocator is gone",
        "train.py: error: unrecognized arguments: --fast",
        "run.sh: line 4: MODEL: unbound variable",
        "F0101 10:00:00.1 7 7 raylet_client.cc:9] Could not connect to socket",
        "[2026-01-01 10:00:00,123 C 7 7] core_worker.cc:9: The store is gone",
        "[2026-01-01 10:00:00,123 E 7 7] node_manager.cc:9: The store is gone",
        "run.sh: line 4: 77 Aborted      python train.py",
        "E0101 10:00:00.1 7 api.py:9] failed (exitcode: -11) local_rank: 0",
        "mismatched input '=' expecting <EOF>",
    ],
)
@pytest.mark.parametrize("prefix", ["", ACTOR, "node-0 | ", "[rank1]: ", "ERROR 01-01 10:00:00 [core.py:9] "])
def test_a_real_error_is_quoted_though_a_symptom_came_first(error, prefix):
    assert error.strip() in evidence(DEAD_ACTOR, *TRACEBACK, error, DEAD_ACTOR, prefix=prefix)


def test_a_symptom_is_quoted_only_for_want_of_an_exception():
    assert evidence(CRASH, DEAD_ACTOR, HYDRAS_END) == DEAD_ACTOR
    assert evidence(f"{ACTOR}{MISTAKE}", CRASH, DEAD_ACTOR).endswith(MISTAKE)


def test_another_processs_frame_is_not_taken_for_the_errors():
    assert evidence(f"(Other pid=3)   {MY_FRAME}", f"[rank0]: {MISTAKE}") == f"[rank0]: {MISTAKE}"


def test_the_error_that_ended_the_job_follows_an_earlier_one():
    chained = "\nDuring handling of the above exception, another exception occurred:\n"
    for between in (CRASH, chained):
        assert evidence(MISTAKE, between, "ValueError: no rows") == f"{MISTAKE}\nValueError: no rows"
    assert evidence(MISTAKE, "ValueError: no rows") == evidence(MISTAKE, CRASH, MISTAKE) == MISTAKE
    assert evidence("ERROR no plugin", "ERROR no extras", "ERROR no data") == "ERROR no plugin\nERROR no data"


@pytest.mark.parametrize("error", [MISTAKE, "Segmentation fault"])
def test_a_real_error_is_found_in_a_flood_of_logged_ones(error):
    flood = [f"ERROR request {'x' * length} was dropped" for length in range(100)]
    assert evidence(*flood[:50], error, *flood[50:]) == error


def test_a_message_of_several_lines_is_quoted_on():
    assert evidence("RuntimeError: Cannot load:", "  size mismatch", HYDRAS_END).endswith(":\nsize mismatch")


@pytest.mark.parametrize(
    "text",
    [
        f"{MISTAKE}\n{STEP}",
        f"{MISTAKE}\nrlboot: succeeded (exit 0): Done.",
        f"WARNING: skipped a row: {MISTAKE}",
        f"[response] It says\n{MISTAKE}\n[score] 0",
        "  'truncation': 'error',",
        "    except KeyError:",
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.",
        "[2026-01-01 10:00:00,123 E 7 7] file_system_monitor.cc:9: /tmp/ray is over 95% full",
        "a:1:1 [0] NCCL WARN NET/OFI aws-ofi-nccl initialization failed",
        f"Exception ignored in: <function close>\nTraceback (most recent call last):\n{MISTAKE}",
    ],
)
def test_a_healthy_log_has_no_first_error(text):
    assert evidence(text) is None


def test_a_timeout_is_shown_with_the_exception_that_led_to_it():
    assert evidence(MISTAKE, LINES["collective-timeout"]) == f"{MISTAKE}\n{LINES['collective-timeout']}"


def test_a_first_error_has_no_secret():
    assert "hunter2" not in evidence(f"ValueError: bad https://me:{'hunter2' * 200}@host/x")


def test_a_failed_jobs_verdict_has_the_first_error_and_no_cause(tmp_path):
    (tmp_path / "job.sh").write_text(f'echo "{MISTAKE}"\nexit 3')
    with Nodes(tmp_path) as nodes:
        report = nodes.start("bash job.sh").report
    assert (report["cause"], report["evidence"]) == (None, MISTAKE)
    assert "The cause is unknown." in report["message"]


@pytest.mark.parametrize(
    ("ending", "quoted"),
    [
        ("echo 'Set DATA to the one to use.' >&2; echo; exit 64", "Set DATA to the one to use."),
        ("echo 'step:1 - critic/score/mean:0.5'; exit 1", ""),
        ("kill -KILL $$", ""),
    ],
)
def test_a_job_that_gives_up_with_no_error_is_quoted_by_its_last_line(tmp_path, ending, quoted):
    (tmp_path / "job.sh").write_text(f"echo starting\n{ending}")
    with Nodes(tmp_path) as nodes:
        assert nodes.start("bash job.sh").report["evidence"] == quoted


def test_nccls_own_warning_comes_before_its_vague_exception_and_before_no_other():
    warning = "a:1:1 [0] NCCL WARN Cuda failure 1 'invalid argument'"
    vague = "RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO for details)"
    assert evidence(warning, "a:1:1 [0] NCCL WARN Socket recv failed", vague) == f"{warning}\n{vague}"
    assert evidence(warning, MISTAKE) == MISTAKE


def test_a_dead_actor_comes_with_rays_reason():
    died = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task."
    reason = "The actor is dead because its worker process has died. The process receives a SIGTERM."
    assert evidence(died, "\tclass_name: WorkerDict", "\tpid: 7", reason) == f"{died}\n{reason}"


def test_a_cause_that_was_only_warned_of_is_shown_with_the_exception():
    assert evidence(LINES["driver-too-old"], MISTAKE) == f"{MISTAKE}\n{LINES['driver-too-old']}"

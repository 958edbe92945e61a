"""RLBOOT_RESTARTS, RLBOOT_MIN_NODES, a notice and a deadline, on loopback nodes."""

import json
import os
import signal
import time

import pytest

from rlboot.agent.ledger import Ledger
from rlboot.platforms import Surroundings, discover
from rlboot.specs.events import Checked, History, Saved
from rlboot.specs.report import Report, Step
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, UsageError, Verdict

WAIT_ONCE = 'echo "attempt $RLBOOT_ATTEMPT: $NODE_RANK of $NNODES"; [ $RLBOOT_ATTEMPT != 1 ] || sleep 20'
TRAINER = """
import sys, time
from rlboot.specs.events import Halted, Listening, Saved, emit, has_notice
emit(Listening())
print("training", flush=True)
while not has_notice():
    time.sleep(0.05)
time.sleep(float(sys.argv[1]))
emit(Saved(7, "/steps/7"))
emit(Halted())
time.sleep(99)
"""


@pytest.fixture
def nodes(nodes, tmp_path):
    (tmp_path / "trainer.py").write_text(TRAINER)
    return nodes


def kill(node):
    node.await_log("attempt 1:")
    os.kill(node.process.pid, signal.SIGKILL)


def test_a_replacement_that_comes_at_once_joins_the_heads_next_attempt(nodes):
    head, worker = (nodes.start(WAIT_ONCE, rank, 2, RLBOOT_RESTARTS="1") for rank in (0, 1))
    kill(worker)
    replacement = nodes.start(WAIT_ONCE, 1, 2, RLBOOT_RESTARTS="1")
    assert (head.exit_code, replacement.exit_code) == (0, 0)
    assert "attempt 2: 1 of 2" in replacement.log
    assert [(each["nodes"], each["outcome"], each["cause"]) for each in replacement.report["attempts"]] == [
        (2, "lost", "node-lost"),
        (2, "succeeded", None),
    ]


@pytest.mark.long
def test_with_no_replacement_the_rest_go_on_with_new_ranks_if_they_may(nodes):
    env = {"RLBOOT_RESTARTS": "2", "RLBOOT_MIN_NODES": "2", "RLBOOT_JOIN_TIMEOUT": "6"}
    head, second, third = (nodes.start(WAIT_ONCE, rank, 3, **env) for rank in range(3))
    kill(second)
    assert (head.exit_code, third.exit_code) == (0, 0)
    assert "attempt 2: 1 of 2" in third.log
    assert [each["nodes"] for each in head.report["attempts"]] == [3, 2]


@pytest.mark.long
def test_with_no_replacement_the_job_is_lost(nodes):
    head, worker = (nodes.start(WAIT_ONCE, rank, 2, RLBOOT_RESTARTS="5", RLBOOT_JOIN_TIMEOUT="5") for rank in (0, 1))
    kill(worker)
    assert head.exit_code == 70
    assert "no replacement came within 5 s" in head.report["message"]
    assert len(head.report["attempts"]) == 2


@pytest.mark.parametrize(
    ("error", "restarts", "attempts"),
    [
        ("OSError: [Errno 98] Address already in use", "1", 2),
        ("OSError: [Errno 98] Address already in use", "", 1),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "1", 1),
        ("KeyError: answer", "1", 1),
    ],
)
def test_only_a_fault_that_may_pass_is_tried_again(nodes, error, restarts, attempts):
    node = nodes.start(f"[ $RLBOOT_ATTEMPT = 2 ] || {{ echo '{error}' >&2; exit 3; }}", RLBOOT_RESTARTS=restarts)
    assert (node.exit_code, len(node.report["attempts"])) == (0 if attempts == 2 else 3, attempts)


def add(ledger, verdict, steps=(), saved=None, is_followed=True):
    history = History(None, Saved(saved, "") if saved else None)
    history.checks += [Checked()] * is_followed
    report = Report(verdict, nodes=2, metrics=tuple(Step(step, 0.5) for step in steps), saved_step=saved)
    return ledger.add(report, dict.fromkeys(steps, 10.0), history)


LOST, STALLED = Outcome.LOST.because("", cause="node-lost"), Outcome.STALLED.because("")


@pytest.mark.parametrize(
    ("first", "second", "is_retried"),
    [
        ((STALLED, [1, 2, 3], 2), (STALLED, [3], 2), False),
        ((STALLED, [1, 2], 2), (STALLED, [], 2), False),
        ((STALLED, [1, 2, 3], 2), (STALLED, [3, 4], 4), True),
        ((STALLED, [1, 2, 3], 2), (LOST, [3], 2), True),
        ((LOST, [1, 2, 3], 2), (LOST, [3], 2), False),
        ((LOST, [1, 2], 2), (LOST, [], 2), True),  # the second had not begun to train
        ((STALLED,), (STALLED,), False),
        ((STALLED, (), None, False), (STALLED, (), None, False), True),  # nothing says where it was
    ],
)
def test_a_fault_that_comes_back_at_the_same_step_is_not_tried_again(first, second, is_retried):
    add(ledger := Ledger(), *first)
    assert ledger.objection_to_a_restart(first[0]) is None
    add(ledger, *second)
    assert (ledger.objection_to_a_restart(second[0]) is None) == is_retried


def test_only_steps_that_were_not_lost_count_as_kept():
    ledger = Ledger()
    assert add(ledger, LOST, [1, 2, 3, 4, 5], 3).attempts[0].kept_seconds == 30
    report = add(ledger, Verdict("succeeded", 0, ""), [4, 5, 6, 7], 6)
    assert [(each.first_step, each.last_step, each.kept_seconds) for each in report.attempts] == [
        (1, 5, 30),
        (4, 7, 40),
    ]
    assert [each["step"] for each in json.loads(report.as_json())["metrics"]] == list(range(1, 8))


@pytest.mark.parametrize(("seconds", "words"), [(0.5, "checkpoint is step 7"), (99, "ran out of time to save")])
def test_a_trainer_that_listens_is_signalled_only_when_it_has_answered(nodes, seconds, words):
    node = nodes.start(f"python trainer.py {seconds} | cat; echo WENT ON", RLBOOT_STOP_TIMEOUT="3")
    node.await_log("training")
    node.process.terminate()
    assert node.exit_code == 143
    assert words in node.report["message"]
    assert "WENT ON" not in node.log


@pytest.mark.long
def test_a_job_saves_and_stops_for_its_deadline_and_is_not_tried_again(nodes):
    env = {"RLBOOT_DEADLINE": str(int(time.time()) + 20), "RLBOOT_RESTARTS": "3"}
    started = [nodes.start("python trainer.py 0", rank, 2, **env) for rank in (0, 1)]
    assert [node.exit_code for node in started] == [143, 143]
    report = started[0].report
    assert (report["cause"], report["saved_step"], len(report["attempts"])) == ("deadline", 7, 1)


def test_a_platforms_deadline_is_found(tmp_path):
    slurm = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a", "SLURM_JOB_END_TIME": "1900000000"}
    block = {
        "SM_HOSTS": "a",
        "SM_CURRENT_HOST": "a",
        "SAGEMAKER_CURRENT_CAPACITY_BLOCK_EXPIRATION_TIMESTAMP": "1900000000",
    }
    for env in (slurm, block):
        assert discover(Surroundings(env, tmp_path, "a")).deadline == 1.9e9


def test_a_stale_deadline_of_the_platforms_ends_no_job(nodes):
    slurm = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a", "SLURM_JOB_END_TIME": "1500000000"}
    assert nodes.start("true", RLBOOT_NODES="", RLBOOT_RANK="", RLBOOT_HEAD="", **slurm).exit_code == 0


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        *(("RLBOOT_DEADLINE", value) for value in ("3600", "1900000000000", "tomorrow", "nan")),
        *(("RLBOOT_CHECKPOINT_URI", value) for value in ("bucket/run", "gs://bucket", "s3://", "s3://id:SECRET@b/run")),
    ],
)
def test_a_bad_value_is_named(variable, value):
    with pytest.raises(UsageError, match=f"{variable} is .* but must be") as error:
        Settings.read({variable: value})
    assert "SECRET" not in str(error.value)

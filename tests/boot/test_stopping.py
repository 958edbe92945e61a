import signal

import pytest

from support.programs import write_program

TRAINER = """
import signal, sys, time
received = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _frame: received.append(number))
print("running", flush=True)
while signal.SIGTERM not in received:
    time.sleep(0.02)
    if received == [signal.SIGUSR1]:
        print("noticed", flush=True)
for _ in range(int(10 * float(sys.argv[1]))):
    time.sleep(0.1)
    print("saving", flush=True)
print("saved after", received.count(signal.SIGTERM), "signal", flush=True)
"""
# Like the real one, it gives its rank a session of its own, and little time after a signal.
TORCHRUN = """
import signal, subprocess, sys
rank = subprocess.Popen([sys.executable, "trainer.py", "1.5"], start_new_session=True)
signal.signal(signal.SIGTERM, lambda *_: rank.kill())
rank.wait()
"""


@pytest.fixture
def nodes(nodes, tmp_path):
    (tmp_path / "trainer.py").write_text(TRAINER)
    write_program(tmp_path / "torchrun", TORCHRUN)
    return nodes


def stopped(node, number=signal.SIGTERM):
    node.await_log("running")
    node.process.send_signal(number)
    return node.exit_code


@pytest.mark.parametrize(
    "script",
    [
        "python3 trainer.py 1.5 2>&1 | tee log",
        "exec > >(tee log); python3 trainer.py 1.5",
        "bash -c 'python3 trainer.py 1.5; true' | grep --line-buffered . | while read -r line; do echo $line; done",
        "yes | python3 trainer.py 0",
        "trap 'kill 0' EXIT; python3 trainer.py 1.5 | tee log",
        "yes | python3 -m rltrain.launcher trl 1 trainer.py 0",
        "nohup python3 trainer.py 0.5 > log &",
        "python3 torchrun",
        "python3 -m rltrain.launcher trl 1 trainer.py 1.5 | tee log",
    ],
)
def test_the_trainer_gets_one_signal_and_its_time_to_save(nodes, script):
    head = nodes.start(f"{script}\n{'' if script.endswith('&') else 'echo went on'}")
    assert stopped(head) == 143
    assert "saved after 1 signal" in head.log
    assert "went on" not in head.log


@pytest.mark.parametrize("trap", ["TERM", "EXIT"])
def test_a_scripts_trap_runs_and_what_it_starts_is_left_to_finish(nodes, trap):
    head = nodes.start(f"trap 'sleep 0.5 && echo uploaded; exit' {trap}; python3 trainer.py 0; true")
    assert stopped(head) == 143
    assert "uploaded" in head.log


def test_a_server_outlives_the_trainer_that_it_serves(nodes):
    server = "import signal, time; signal.signal(15, lambda *_: exit(print('server ends'))); time.sleep(99)"
    head = nodes.start(f'python3 -c "{server}" & python3 -m rltrain.launcher trl 1 trainer.py 0.5')
    assert stopped(head) == 143
    assert head.log.index("saved after") < head.log.index("server ends")


def test_a_signal_to_the_scripts_group_reaches_the_trainer_once(nodes):
    launch = "python3 -m rltrain.launcher trl 1 trainer.py 0.5 > log"
    head = nodes.start(f"set -m; {launch} & until grep -q running log; do sleep 0.1; done; kill -- -$!; wait; cat log")
    assert head.exit_code == 0
    assert "saved after 1 signal" in head.log


def test_the_time_to_save_has_an_end(nodes):
    head = nodes.start("python3 trainer.py 999 | tee log", RLBOOT_STOP_TIMEOUT="0.5")
    assert stopped(head) == 143
    assert "saved after" not in head.log


def test_the_head_waits_for_a_worker_that_is_still_saving(nodes):
    script = "python3 trainer.py $((RLBOOT_RANK * 7))"
    head, worker = (nodes.start(script, rank, size=2) for rank in range(2))
    worker.await_log("running")
    assert stopped(head) == 143
    assert "saved after" in worker.log


def test_a_passed_signal_reaches_the_trainer_and_kills_nothing(nodes):
    head = nodes.start("trap 'true' EXIT; python3 trainer.py 0 | tee log")
    head.await_log("running")
    head.process.send_signal(signal.SIGUSR1)
    head.await_log("noticed")
    assert stopped(head) == 143


def test_a_passed_signal_that_nothing_handles_is_held_back(nodes):
    head = nodes.start("echo running; sleep 999; true")
    head.await_log("running")
    head.process.send_signal(signal.SIGUSR1)
    head.await_log("handles SIGUSR1, so it was not passed on")
    assert stopped(head) == 143


def test_a_head_that_is_stopped_before_its_worker_comes_tells_it(nodes):
    head = nodes.start("echo ran", size=2)
    head.await_log("RLBOOT_TOKEN is not set")
    head.process.terminate()
    assert nodes.start("echo ran", rank=1, size=2).exit_code == 143
    assert head.exit_code == 143


def test_a_worker_that_is_stopped_before_it_has_joined_tells_the_head(nodes):
    worker = nodes.start("sleep 999", rank=1, size=2)
    worker.await_log("looking for the head")
    worker.process.terminate()
    assert nodes.start("sleep 999", size=2).exit_code == 143
    assert worker.exit_code == 143

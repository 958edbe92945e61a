"""A script that exits 0 with something still running. tests/containers/test_endings.py has the cases that need Ray."""

import subprocess
import sys
import time

import pytest

from rlboot.supervisor.leftovers import Leftover
from rlboot.system import procfs
from support.programs import eventually

WORK = "import sys, time; time.sleep(0.7); print('work', 'done'); sys.exit(int(sys.argv[1]))"


@pytest.fixture
def nodes(nodes, tmp_path):
    for name in ("train.py", "upload.py"):
        (tmp_path / name).write_text(WORK)
    return nodes


def test_a_program_that_is_seen_as_it_exits_is_still_what_it_was(tmp_path):
    (tmp_path / "upload.py").write_text("print(flush=True); input()")
    with subprocess.Popen(
        [sys.executable, tmp_path / "upload.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        leftover = Leftover(process := procfs.read(child.pid))
        leftover.observe([process], (), ())
        child.kill()
        eventually(lambda: procfs.read(child.pid).has_exited)
        time.sleep(0.6)  # longer than a program that is no Python may be idle
        leftover.observe([process], (), ())
    assert leftover.title.endswith("upload.py")
    assert leftover.is_active


@pytest.mark.parametrize(
    "script",
    [
        "nohup python3 train.py 3 > log 2>&1 &",
        "echo stale > log; setsid nohup python3 -m train 3 >> log 2>&1 & disown",
        "python3 train.py 3 2>&1 | tee log &",
        "nohup bash -c 'sleep 1; python3 train.py 3; exit $?' > log &",
        "python3 -m http.server 0 --bind 127.0.0.1 & nohup timeout 1h python3 train.py 3 > log &",
        "python3 train.py 3 & python3 train.py 0 &",
        "cp train.py train_b.py; python3 train.py 3 & python3 train_b.py 0 &",
        "python3 train.py 3 & python3 -c 'while True: pass' &",
        "nohup bash -c 'sleep 4; python3 train.py 3; exit $?' > log &",
        "python3 upload.py 3 > log &",
    ],
)
def test_work_in_the_background_is_waited_for_and_gives_the_exit_code(nodes, script):
    head = nodes.start(script)
    assert head.exit_code == 3
    assert "work done" in head.log
    assert "stale" not in head.log


def test_a_background_trainer_that_cannot_even_start_is_no_success(nodes):
    assert nodes.start("nohup python3 absent.py > log 2>&1 &").exit_code == 2


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("sleep 3600 & exit 0", "sleep"),
        ("trap '' TERM; setsid sleep 3600 &", "sleep"),
        ("python3 -m http.server 0 --bind 127.0.0.1 & python3 train.py 0 &", "python3 -m http.server"),
        ("python3 -c 'import time; time.sleep(3600)' --key=SECRET.py &", "python3"),
    ],
)
def test_anything_else_is_named_and_ended(nodes, script, named):
    head = nodes.start(script)
    assert head.exit_code == 0
    assert f"which rlboot ended: {named}." in head.report["message"]


def test_a_server_that_the_script_kills_at_its_end_fails_nothing(nodes):
    server = "import signal, time; signal.signal(15, lambda *_: exit(1)); time.sleep(999)"
    assert nodes.start(f"python3 -c '{server}' & sleep 2; kill $!").exit_code == 0


def test_a_script_that_stays_busy_is_the_work_and_its_death_is_no_success(nodes, tmp_path):
    busy = "import os, time\nend = time.time() + 7\nwhile time.time() < end: pass\nos.kill(os.getpid(), 9)"
    (tmp_path / "main.py").write_text(busy)
    assert nodes.start("nohup python3 main.py > log &").exit_code == 137


def test_a_wrapper_that_outlives_its_trainer_holds_no_node_and_its_other_files_are_not_shown(nodes):
    head = nodes.start("nohup bash -c 'python3 train.py 0; (echo SECRET; sleep 999) > token' > log &")
    assert head.exit_code == 0
    assert "work done" in head.log
    assert "SECRET" not in head.log


def test_a_script_that_fails_waits_for_nothing(nodes):
    head = nodes.start("echo 'import time; time.sleep(3600)' > train.py; python3 train.py & exit 5")
    assert head.exit_code == 5

"""The real fork server and stubs, with a small library in place of torch."""

import json
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from rlboot.system import fork_server, procfs
from rltrain.forks.stub import FORKED_DRIVER
from support.programs import ROOT, eventually, write_program

LIBRARY = (
    "import os; PID, MODE = os.getpid(), os.environ.get('LIBRARY_MODE'); dict(os.environ); os.environ['SET'] = '1'"
)
REPORT = """
import json, os, random, resource, sys, library
print(json.dumps({
    "is_forked": library.PID != os.getpid(), "mode": library.MODE, "random": random.random(), "argv": sys.argv[1:],
    "folder": os.getcwd(), "env": dict(os.environ), "input": sys.stdin.read(), "umask": os.umask(0),
    "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
}))
"""
WAIT = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"


class Node:
    def __init__(self, folder, stack):
        self.site, self.work, self._stack = folder / "site", folder / "work", stack
        self.work.mkdir()
        write_program(self.site / "library.py", LIBRARY)
        write_program(self.site / "sitecustomize.py", "from rltrain import hook; hook.intercept()")
        for path in ("verl/__init__.py", "verl/trainer/__init__.py"):
            write_program(self.site / path, "")
        for path in ("verl/trainer/main_ppo.py", "ray/_private/workers/default_worker.py", "other.py"):
            write_program(self.site / path, "import sys; exec(sys.argv.pop(1))")
        self.worker = self.site / "ray/_private/workers/default_worker.py"
        self.env = {
            "PYTHONPATH": f"{self.site}:{ROOT / 'entrypoint'}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "RLBOOT_LAUNCHED": "1",
            fork_server.VARIABLE: str(folder / "socket"),
            "UNREAD": "the server's",
        }

    def serve(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(self.env[fork_server.VARIABLE])
            listener.listen()
            self.server = self._popen(fork_server.command(["library", "random"]), stdin=listener, env=self.env)
        return self

    def start(self, code, *words, program=("-m", "verl.trainer.main_ppo"), env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *program, code, *words]
        return self._popen(command, env=self.env | (env or {}), cwd=self.work, text=True, **pipes, **options)

    def report(self, *words, **options):
        out, err = self.start(REPORT, *words, **options).communicate("typed", timeout=120)
        return {**json.loads(out), "said": err}

    def _popen(self, command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def node(tmp_path_factory):
    with ExitStack() as stack:
        yield Node(tmp_path_factory.mktemp("f"), stack)  # short, for the socket's sake


def test_a_fork_has_all_that_its_stub_was_started_with(node):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))

    seen = node.serve().report("a b", "é", env={"UNREAD": "its own"}, umask=0o27, preexec_fn=limit)
    assert seen["is_forked"]
    assert (seen["argv"], seen["folder"], seen["input"]) == (["a b", "é"], str(node.work), "typed")
    assert (seen["umask"], seen["open_files"], seen["said"]) == (0o27, 200, "")
    assert (seen["env"]["UNREAD"], seen["env"]["SET"]) == ("its own", "1")
    assert "OMP_NUM_THREADS" not in seen["env"]


def test_forks_draw_their_own_random_numbers(node):
    assert node.serve().report()["random"] != node.report()["random"]


def test_only_verls_main_and_the_workers_of_a_forked_one_are_forked(node):
    assert node.serve().report(program=["-u", "-m", "verl.trainer.main_ppo"])["is_forked"]
    assert node.report(program=[node.worker], env={FORKED_DRIVER: str(node.work)})["is_forked"]
    for program in ([node.worker], ["-m", "other"], ["-O", "-m", "verl.trainer.main_ppo"]):
        assert not node.report(program=program)["is_forked"], program


@pytest.mark.parametrize("name", ["LIBRARY_MODE", "SET", "OMP_NUM_THREADS", "LD_LIBRARY_PATH", "PYTHONHASHSEED"])
def test_a_variable_that_the_imports_have_read_gets_a_usual_start_and_one_line(node, name):
    first, second = node.serve().report(env={name: "7"}), node.report(env={name: "7"})
    assert not (first["is_forked"])
    assert not (second["is_forked"])
    assert first["mode"] == ("7" if name == "LIBRARY_MODE" else None)
    assert f"the job changed {name}," in first["said"]
    assert second["said"] == ""


def test_the_job_hears_an_objection_that_the_device_tests_workers_have_had(node):
    changed = {"LIBRARY_MODE": "7", FORKED_DRIVER: str(node.work)}
    assert node.serve().report(program=[node.worker], env=changed | {"RAY_JOB_ID": "01"})["said"]
    assert "LIBRARY_MODE" in node.report(program=[node.worker], env=changed | {"RAY_JOB_ID": "02"})["said"]
    assert "LIBRARY_MODE" in node.report(env=changed)["said"]


@pytest.mark.parametrize("path", ["library.py", "library/__init__.py"])
def test_the_users_own_copy_of_a_library_wins(node, tmp_path, path):
    node.serve()
    write_program(tmp_path / path, "")
    assert "has its own library" in node.report(program=[node.worker], env={FORKED_DRIVER: str(tmp_path)})["said"]
    write_program(node.work / path, "import os; PID, MODE = os.getpid(), 'mine'")
    assert node.report()["mode"] == "mine"


def test_a_library_that_is_edited_later_is_imported_again(node):
    assert node.serve().report()["is_forked"]
    (node.site / "library.py").write_text("import os; PID, MODE = os.getpid(), 'edited'")
    assert node.report()["mode"] == "edited"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()", "a thread"),
        ("import sys; assert sys.argv[0] != '-c', 'not here'", "could not import library: not here"),
        ("import sys; sys.argv[0] == '-c' and os._exit(1)", ""),
    ],
)
def test_a_server_that_cannot_fork_costs_the_job_nothing(node, line, reason):
    write_program(node.site / "library.py", f"{LIBRARY}\n{line}")
    seen = node.serve().report()
    assert not seen["is_forked"]
    assert reason in seen["said"]


@pytest.mark.parametrize(
    ("code", "ending"),
    [("sys.exit(3)", 3), ("1 / 0", 1), ("import os; os.abort()", -6), ("import os; os.kill(os.getpid(), 9)", -9)],
)
def test_a_stub_ends_as_its_fork_does(node, code, ending):
    stub = node.serve().start(f"import library, os; print(library.PID != os.getpid(), flush=True); {code}")
    assert (stub.communicate(timeout=120)[0], stub.returncode) == ("True\n", ending)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_fork_is_its_stubs_child_and_gets_its_signals(node, number):
    stub = node.serve().start(WAIT)
    fork = int(stub.stdout.readline())
    assert procfs.read(fork).parent == node.server.pid
    assert procfs.read(fork).title.endswith("-m verl.trainer.main_ppo")
    eventually(lambda: (fork, stub.pid) in [(each.pid, each.parent) for each in procfs.living()])
    node.server.terminate()  # as Slurm does to every process
    stub.send_signal(number)
    assert stub.wait(120) == -number
    eventually(lambda: not Path(f"/proc/{fork}").exists())
    assert node.report()["is_forked"]


def test_no_fork_or_stub_outlives_the_server(node):
    stub = node.serve().start(WAIT)
    fork = int(stub.stdout.readline())
    node.server.kill()
    assert stub.wait(120) == -signal.SIGKILL
    eventually(lambda: fork not in [each.pid for each in procfs.living()])
    assert not node.report()["is_forked"]

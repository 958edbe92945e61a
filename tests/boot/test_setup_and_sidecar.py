"""RLBOOT_RUNTIME, RLBOOT_SETUP and RLBOOT_SIDECAR, on loopback nodes."""

import os
from pathlib import Path

import pytest

from rlboot import runtimes
from rlboot.explain.logfile import explain_file
from rlboot.specs.settings import Settings
from rlboot.system.network import free_port
from rlboot.trainers.base import NoTrainer
from rlboot.trainers.trl import Trl
from rlboot.trainers.verl import Verl

SFT = "torchrun -m verl.trainer.sft_trainer"
SERVER = """
import os, socket, time
print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", flush=True)
if os.fork():
    os._exit(0)
os.setsid()
time.sleep(0.4)
open("server.pid", "w").write(str(os.getpid()))
with socket.create_server(("127.0.0.1", int(os.environ["RLBOOT_SIDECAR_PORT"]))):
    time.sleep(99)
"""
CALL = "echo >/dev/tcp/127.0.0.1/$RLBOOT_SIDECAR_PORT"


@pytest.fixture
def daemon(tmp_path):
    """A sidecar that exits 0 at once, and whose server comes up later in a session of its own."""
    (tmp_path / "server.py").write_text(SERVER)
    return {"RLBOOT_SIDECAR": "python -S server.py", "RLBOOT_SIDECAR_PORT": str(free_port())}


@pytest.mark.parametrize(
    ("trainer", "asked", "script", "runtime"),
    [
        (NoTrainer, None, SFT, "ray"),
        (NoTrainer, "torchrun", "true", "torchrun"),
        (Trl, "ray", "trl-grpo.sh", "ray"),
        (Verl, None, f"python prepare.py\n{SFT} # and then main_ppo", "torchrun"),
        (Verl, None, 'MAIN="-m verl.trainer.sft_trainer"\ntorchrun $MAIN', "torchrun"),
        (Verl, None, f"RL=(actor_rollout_ref.rollout.n=4)\n{SFT}", "torchrun"),
        (Verl, None, f"RL=(actor_rollout_ref.rollout.n=4)\n{SFT}\npython -m mine ${{RL[@]}}", "ray"),
        (Verl, None, f"# {SFT}", "ray"),
        (Verl, None, f"{SFT}\npython -m verl.trainer.main_ppo", "ray"),
        (Verl, None, f"{SFT}\npython -m recipe.dapo.main_dapo", "ray"),
        (Verl, None, "python -m verl.trainer.sft_trainer_ray", "ray"),
    ],
)
def test_the_runtime_follows_the_setting_then_the_command(tmp_path, trainer, asked, script, runtime):
    (tmp_path / "job.sh").write_text(script)
    assert runtimes.choose(trainer(), Settings(runtime=asked), ["bash", str(tmp_path / "job.sh")]) == runtime


def test_torchrun_runs_the_job_on_every_node_after_a_slow_setup(nodes):
    (nodes.folder / "image.json").write_text("{}")
    job = "echo IS $NODE_RANK/$NNODES $MASTER_ADDR:$MASTER_PORT $PET_MASTER_ADDR:$PET_MASTER_PORT $(cat made)"
    env = {"RLBOOT_RUNTIME": "torchrun", "RLBOOT_LOST_TIMEOUT": "2"}
    env["RLBOOT_SETUP"] = "[ $RLBOOT_RANK = 0 ] || { sleep 2.5; echo $RLBOOT_LAUNCHED >made; }"
    head, worker = (nodes.start(job, rank, 2, **env) for rank in (0, 1))
    assert (head.exit_code, worker.exit_code) == (0, 0)
    place, plain, pet, made = worker.log.partition("\nIS ")[2].splitlines()[0].split()
    assert place == "1/2"
    assert plain == pet
    assert made == "1"


def test_nodes_that_disagree_about_the_runtime_are_refused(nodes):
    head, worker = nodes.start("true", 0, 2), nodes.start("true", 1, 2, RLBOOT_RUNTIME="ray")
    assert (head.exit_code, worker.exit_code) == (65, 65)
    assert "torchrun on the head, but ray on node 1" in head.report["message"]


def test_a_setup_that_fails_at_once_ends_even_a_late_node(nodes):
    setup = "KEY=hunter2; cat /proc/$$/cmdline; echo; echo no such package; exit 3"
    head = nodes.start("true", 0, 2, RLBOOT_SETUP=setup)
    head.await_log("trusts this job's network")
    worker = nodes.start("true", 1, 2)
    assert (head.exit_code, worker.exit_code) == (65, 65)
    assert "RLBOOT_SETUP exited with code 3 on node 0" in worker.report["message"]
    assert "| no such package" in worker.log
    assert "hunter2" not in head.log


@pytest.mark.long
def test_a_setup_obeys_a_stop(nodes):
    node = nodes.start("true", RLBOOT_SETUP="echo begun; sleep 999")
    node.await_log("begun")
    node.process.terminate()
    assert node.exit_code == 143


def test_a_daemon_is_waited_for_and_is_no_stray(nodes, daemon):
    node = nodes.start(CALL, RLBOOT_SETUP="setsid sleep 99 &", **daemon)
    assert node.report["message"] == "The job finished."
    assert Path("/proc", (nodes.folder / "server.pid").read_text()).exists() is False


@pytest.mark.long
def test_a_sidecars_errors_do_not_explain_the_job(nodes, daemon):
    node = nodes.start("exit 7", **daemon)
    assert node.report["cause"] is None
    assert "(sidecar) torch.OutOfMemoryError" in node.log
    assert explain_file(os.fspath(nodes.folder / "node-0.log")) is None


@pytest.mark.long
def test_a_sidecar_outlives_the_job_in_a_stop(nodes, daemon):
    node = nodes.start(f"trap 'sleep 0.3; {CALL} && echo answered; exit' TERM; echo begun; sleep 99 & wait", **daemon)
    node.await_log("begun")
    node.process.terminate()
    assert node.exit_code == 143
    assert "answered" in node.log


@pytest.mark.long
def test_a_daemons_death_on_a_worker_ends_all_and_setup_runs_once(nodes, daemon):
    job = '[ $NODE_RANK = 0 ] || kill -9 "$(cat server.pid)"; sleep 99'
    head = nodes.start(job, 0, 2, RLBOOT_RESTARTS="1", RLBOOT_SETUP="echo SET UP")
    worker = nodes.start(job, 1, 2, **daemon)
    assert (head.exit_code, worker.exit_code) == (70, 70)
    assert "RLBOOT_SIDECAR was killed by SIGKILL on node 1" in head.report["message"]
    assert worker.log.count("starting RLBOOT_SIDECAR") == 2
    assert head.log.count("SET UP") == 1


@pytest.mark.long
@pytest.mark.parametrize(("sidecar", "exit_code"), [("true", 70), ("sleep 99", 69)])
def test_a_sidecar_that_never_opens_its_port_ends_the_job(nodes, sidecar, exit_code):
    env = {"RLBOOT_SIDECAR": sidecar, "RLBOOT_SIDECAR_PORT": str(free_port()), "RLBOOT_SIDECAR_TIMEOUT": "1"}
    assert nodes.start("true", **env).exit_code == exit_code

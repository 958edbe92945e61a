"""`rlboot check`: run a job as far as its trainer, on a simulated cluster, and say whether it could work."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlboot import probes, runtimes, trainers
from rlboot.runtimes.torchrun import plan as plans
from rlboot.specs import events, folders
from rlboot.specs.check import COMMAND, unchecked
from rlboot.specs.events import Checked, History
from rlboot.specs.findings import DEFAULT, Finding, problem
from rlboot.specs.image import Image
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.system import command, procfs, scripts
from rlboot.system.processes import describe_exit
from rlboot.trainers import Trainer
from rlboot.util.lines import plain

_SECONDS_TO_REACH_THE_TRAINER = 60
_POLL_SECONDS = 0.02


def run(arguments: Sequence[str], nodes: int, gpus: int, gpu_memory: int, *, only_trainers: bool) -> Checked:
    image = Image.load()
    trainer = trainers.of(image)
    if not trainer.checks:
        return unchecked("This image has no trainer whose settings rlbake knows.", "Try the job with `rlbake run`.")
    if absent := _absent_from_the_image(arguments):
        lack = problem(f"The image has no {absent}.", "Correct the name, or bake it in with `rlbake build --src`.")
        return Checked((replace(lack, check=COMMAND),))
    try:
        job = command.resolve(arguments, os.environ)
    except VerdictError as error:
        return unchecked(error.verdict.message, error.verdict.fix)
    if "launcher" in Settings.read(os.environ).skip:
        return unchecked("RLBOOT_SKIP has `launcher`, so the trainer starts unchecked.", "Take that out to check it.")
    if only_trainers and not (trainer.is_started_by(job) or _may_start_anything(job)):
        return unchecked("The command does not appear to start the trainer.", "`rlbake check` runs it to find out.")
    with tempfile.TemporaryDirectory() as scratch:
        history = History(Path(scratch, "events.jsonl"))
        own = {events.VARIABLE: str(history.path), "RLBOOT_CHECK": "1", "RLBOOT_GPU_MEMORY": str(gpu_memory)}
        env = {**_sizes(nodes, gpus), **os.environ, **image.variables(), **own, "RLBOOT_OUTPUT": scratch}
        if runtimes.choose(trainer, Settings.read(env), job) == "torchrun":
            return _under_torchrun(trainer, job, env, history, [gpus] * nodes)
        return _capture(job, env, history)


def _absent_from_the_image(arguments: Sequence[str]) -> str | None:
    """The program or script, if its name is relative. An absolute path may be one that the platform mounts."""
    named = scripts.script_in(scripts.split_env(arguments)[1]) if list(arguments[:1]) != ["train"] else None
    is_absent = named and not (named.startswith("/") or command.find(named) or os.path.isdir(named))  # noqa: PTH112
    return named if is_absent else None


def _may_start_anything(job: Sequence[str]) -> bool:
    """Whether a script works out what it runs, so that only running it will tell."""
    for call in scripts.calls_in(job):
        named = scripts.script_in(call.words) or ""
        if "$" in f"{call.words[0]}{named}" or call.program == "eval" or "-m $" in " ".join(call.words[:4]):
            return True
        if named.endswith(".sh") and not scripts.script_text(named):
            return True
    return False


def _under_torchrun(
    trainer: Trainer, job: Sequence[str], env: dict[str, str], history: History, gpus: list[int]
) -> Checked:
    settings, names = Settings.read(env), [f"node-{rank}" for rank in range(len(gpus))]
    model = trainer.served_model(job, env, settings)
    try:
        plan = plans.make(gpus, names, model, _heads_of(model, env) if model else None, settings)
    except VerdictError as error:
        return Checked((problem(error.verdict.message, error.verdict.fix),))
    result = _capture(
        trainer.on_each_node(job), env | plans.trainer_variables(plan, plan.layout.shares[0], settings), history
    )
    return replace(result, findings=(Finding(DEFAULT, plan.layout.table(names)), *result.findings))


def _heads_of(model: str, env: dict[str, str]) -> tuple[int, int] | None:
    with probes.asking(env | {"HF_HUB_OFFLINE": "1"}) as (offline, read_answer):
        subprocess.run([*probes.command("model_heads"), model], env=offline, capture_output=True)
        return plans.heads_in(read_answer())


def _sizes(nodes: int, gpus: int) -> dict[str, str]:
    """In each platform's words, since a script may size itself by any of them."""
    by_nodes = ("RLBOOT_NODES", "RLBOOT_GPU_NODES", "SM_HOST_COUNT", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    by_gpus = ("RLBOOT_GPUS_PER_NODE", "SM_NUM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE")
    hosts = [f"algo-{rank + 1}" for rank in range(nodes)]
    head = {"RLBOOT_RANK": "0", "RLBOOT_HEAD": hosts[0], "SM_CURRENT_HOST": hosts[0], "SM_HOSTS": json.dumps(hosts)}
    return {**head, **dict.fromkeys(by_nodes, str(nodes)), **dict.fromkeys(by_gpus, str(gpus))}


def _capture(job: Sequence[str], env: Mapping[str, str], history: History) -> Checked:
    """What follows the trainer in a script never runs: the launcher waits there to be killed."""
    log, deadline = history.path.with_name("output"), time.monotonic() + _SECONDS_TO_REACH_THE_TRAINER
    with log.open("wb") as sink:
        try:
            child = subprocess.Popen(
                job, env=env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
            )
        except OSError as error:
            return unchecked(f"Could not start {job[0]}: {error.strerror}.", "Check its first line.")
    while not history.refresh().checked and _may_reach_a_trainer(child) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    code = child.poll()
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    if result := history.refresh().checked:
        return result
    ending = f"was still running after {_SECONDS_TO_REACH_THE_TRAINER} s" if code is None else describe_exit(code)
    said = _last_line(log)
    if code == Outcome.BAD_USAGE.exit_code and said.partition(": ")[0] in (
        path.name for path in folders.RECIPES.glob("*.sh")
    ):
        return Checked((problem(said, "Pass the job's variables with -e."),))
    message = f"The command never reached the trainer: it {ending}." + (f" Its last line was: {said}" if said else "")
    return unchecked(message, "Give it the variables (-e) and files (-v) that it needs. It has no network here.")


def _may_reach_a_trainer(script: "subprocess.Popen[bytes]") -> bool:
    """One that has exited 0 may have left it starting in the background."""
    if script.poll() is None:
        return True
    return not script.returncode and any(process.session == script.pid for process in procfs.living())


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = plain(file.read()).decode(errors="replace").splitlines()
    # A line of `set -x` may hold a secret.
    return next((line[:300] for line in reversed(lines) if line.strip() and not line.startswith("+")), "")

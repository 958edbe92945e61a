"""`rlboot check`: run a job without its training, on a simulated cluster, and say whether it could work."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlboot import probes, runtimes, trainers
from rlboot.check import reading, summary, trial
from rlboot.runtimes.torchrun import plan as plans
from rlboot.specs import events
from rlboot.specs.check import COMMAND, unchecked
from rlboot.specs.events import Checked, History
from rlboot.specs.findings import DEFAULT, Finding, problem
from rlboot.specs.gpus import MEMORY
from rlboot.specs.image import Image
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import VerdictError
from rlboot.system import command, scripts
from rlboot.trainers import Trainer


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
    except command.NoProgramError as error:  # the platform may bring it
        return unchecked(error.verdict.message, error.verdict.fix)
    except VerdictError as error:
        return Checked((replace(problem(error.verdict.message, error.verdict.fix), check=COMMAND),))
    if "launcher" in Settings.read(os.environ).skip:
        return unchecked("RLBOOT_SKIP has `launcher`, so the trainer starts unchecked.", "Take that out to check it.")
    if only_trainers and not reading.may_start_a_trainer(trainer, job):
        return unchecked("The command does not appear to start the trainer.", "`rlbake check` runs it to find out.")
    with tempfile.TemporaryDirectory() as scratch:
        history = History(Path(scratch, "events.jsonl"))
        own = {events.VARIABLE: str(history.path), "RLBOOT_CHECK": "1", MEMORY: str(gpu_memory)}
        own |= {"RLBOOT_OUTPUT": scratch, "RLBOOT_ATTEMPT": "1"}
        env = {**_shape(nodes, gpus), **os.environ, **image.variables(), **own}
        if runtimes.choose(trainer, Settings.read(env), job) == "torchrun":
            return _under_torchrun(trainer, job, env, history, [gpus] * nodes)
        return _try(trainer, job, env, history)


def _absent_from_the_image(arguments: Sequence[str]) -> str | None:
    """The program or script, if its name is relative. An absolute path may be one that the platform mounts."""
    named = scripts.script_in(scripts.split_env(arguments)[1]) if list(arguments[:1]) != ["train"] else None
    is_absent = named and not (named.startswith("/") or command.find(named) or os.path.isdir(named))  # noqa: PTH112
    return named if is_absent else None


def _under_torchrun(
    trainer: Trainer, job: Sequence[str], env: dict[str, str], history: History, gpus: list[int]
) -> Checked:
    settings, names = Settings.read(env), [f"node-{rank}" for rank in range(len(gpus))]
    model = trainer.served_model(job, env, settings)
    work = plans.workload(_sizes_of(model, env) if model else None, model, trainer.recipe_in(job, env))
    try:
        plan = plans.make(gpus, names, model, replace(work, gpu_bytes=int(env[MEMORY])), settings)
    except VerdictError as error:
        return Checked((problem(error.verdict.message, error.verdict.fix),))
    env |= plans.trainer_variables(plan, plan.layout.shares[0], settings)
    result = _try(trainer, trainer.on_each_node(job), env, history)
    return replace(result, findings=(Finding(DEFAULT, plan.layout.table(names)), *plan.findings, *result.findings))


def _sizes_of(model: str, env: dict[str, str]) -> object:
    with probes.asking(env | {"HF_HUB_OFFLINE": "1"}) as (offline, read_answer):
        subprocess.run([*probes.command("sizes"), model], env=offline, capture_output=True)
        return read_answer()


def _shape(nodes: int, gpus: int) -> dict[str, str]:
    """In each platform's words, since a script may size itself by any of them."""
    by_nodes = ("RLBOOT_NODES", "RLBOOT_GPU_NODES", "SM_HOST_COUNT", "SLURM_NNODES", "SLURM_JOB_NUM_NODES")
    by_gpus = ("RLBOOT_GPUS_PER_NODE", "SM_NUM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE")
    hosts = [f"algo-{rank + 1}" for rank in range(nodes)]
    head = {"RLBOOT_RANK": "0", "RLBOOT_HEAD": hosts[0], "SM_CURRENT_HOST": hosts[0], "SM_HOSTS": json.dumps(hosts)}
    return {**head, **dict.fromkeys(by_nodes, str(nodes)), **dict.fromkeys(by_gpus, str(gpus))}


def _try(trainer: Trainer, job: Sequence[str], env: dict[str, str], history: History) -> Checked:
    try:
        tried = trial.run(job, env, history)
    except OSError as error:
        return unchecked(f"Could not start {job[0]}: {error.strerror}.", "Check its first line.")
    return summary.of(tried, history, reading.trainer_lines(trainer, job))

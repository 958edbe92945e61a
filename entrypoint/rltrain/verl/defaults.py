"""The settings that rlboot fills in where the user set none. Each one is printed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlboot.specs.findings import DEFAULT, Finding, warning
from rltrain.verl import backends, datasets
from rltrain.verl.checkpoints import disk, owner
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY
from rltrain.verl.run import VerlRun

_STEPS_BETWEEN_SAVES = 20
_CHECKPOINTS_KEPT = 2


def shape(run: VerlRun) -> Iterator[Finding]:
    """verl's own default is one node of eight GPUs, whatever the cluster."""
    is_shared = run.gpus_in_other_pools or run.may_have_unknown_pools or run.cluster.is_borrowed
    if (gpus := run.cluster.gpus) and not is_shared:
        yield from _fill(run, "trainer.nnodes", len(gpus), "to match the cluster")
        yield from _fill(run, "trainer.n_gpus_per_node", min(gpus), "to match the cluster")


def of_the_backend(run: VerlRun) -> Iterator[Finding]:
    for key, value, reason in backends.of(run).defaults():
        yield from _fill(run, key, value, reason)


def hydra_run_dir(run: VerlRun) -> Iterator[Finding]:
    """Hydra writes under the working folder, and crashes if it cannot."""
    if (
        run.cluster.nodes
        and not disk.free_bytes(Path.cwd())
        and not any("hydra.run.dir" in each for each in run.config.arguments)
    ):
        yield from _fill(run, "hydra.run.dir", str(run.cluster.scratch), "since the working folder is read-only")


def checkpoint_folder(run: VerlRun) -> Iterator[Finding]:
    if run.trains and not run.config.is_set(CHECKPOINT_DIR_KEY) and (folder := _folder(run)):
        yield from _fill(run, CHECKPOINT_DIR_KEY, folder, "which the platform keeps")


def saving(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if not run.trains:
        return
    last_step = _last_step_unknown_to_verl(run)
    if not config.is_set("trainer.save_freq"):
        yield from _fill(run, "trainer.save_freq", _interval(run, last_step), "which also saves at the last step")
        for role in run.trained:
            yield from _fill(
                run, f"trainer.max_{role.rpartition('.')[2]}_ckpt_to_keep", _CHECKPOINTS_KEPT, "to limit disk use"
            )
    elif last_step and run.saves and last_step % config["trainer.save_freq"]:
        yield warning(
            f"The epochs run out by step {last_step}, before trainer.total_training_steps: verl skips the last save.",
            f"Set trainer.total_training_steps={last_step}, or raise trainer.total_epochs.",
        )


def _fill(run: VerlRun, key: str, value: object, reason: str) -> Iterator[Finding]:
    if not run.config.is_set(key) and run.config[key] != value:
        yield Finding(DEFAULT, f"{run.config.put(key, value)}, {reason}")


def _folder(run: VerlRun) -> str | None:
    """The platform's checkpoint folder, unless verl's default folder already has checkpoints."""
    cluster = run.cluster
    if not (nodes := cluster.nodes):
        return cluster.checkpoints
    top, ours = cluster.path(cluster.checkpoints), owner.Owner.of(run)
    if run.checkpoints and any(nodes.each(disk.steps, run.checkpoints).values()):
        return None
    if any(nodes.each(disk.is_read_only, top).values()):
        return None
    is_taken = (theirs := owner.find(nodes, top)) and not theirs.is_same_experiment(ours)
    has_subfolder = any(nodes.each(disk.steps, top / ours.experiment).values())
    is_first = _is_first_experiment(cluster.scratch, ours.experiment)
    return (
        cluster.checkpoints
        if is_first and not (is_taken or has_subfolder)
        else f"{cluster.checkpoints}/{ours.experiment}"
    )


def _is_first_experiment(scratch: Path, experiment: str) -> bool:
    """The first experiment saves at the top of the folder, so that it resumes even if its name holds the date."""
    claim = scratch / "first-experiment"
    with suppress(FileExistsError):
        claim.symlink_to(experiment)
    return os.readlink(claim) == experiment  # noqa: PTH115 (Path would normalise the text)


def _last_step_unknown_to_verl(run: VerlRun) -> int | None:
    config = run.config
    if run.is_fully_async or not (config["trainer.total_training_steps"] and (rows := datasets.training_rows(run))):
        return None
    last: int = rows // config["data.train_batch_size"] * config["trainer.total_epochs"]
    return last if last < config["trainer.total_training_steps"] else None


def _interval(run: VerlRun, last_step: int | None) -> int:
    if not last_step:
        return _STEPS_BETWEEN_SAVES
    # However many rows the filter drops, the last step is a multiple of the epochs.
    multiple = run.config["trainer.total_epochs"] if run.config["data.filter_overlong_prompts"] else last_step
    divisors = [n for n in range(1, multiple + 1) if multiple % n == 0]
    return min(divisors, key=lambda n: max(n / _STEPS_BETWEEN_SAVES, _STEPS_BETWEEN_SAVES / n))

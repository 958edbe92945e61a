"""What rlboot fills in where the user set nothing. Each is printed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlboot.specs.findings import DEFAULT, Finding, warning
from rltrain.verl import datasets
from rltrain.verl.checkpoints import disk, owner
from rltrain.verl.job import Job
from rltrain.verl.spelling import FOLDER

_STEPS_BETWEEN_SAVES = 20
_CHECKPOINTS_KEPT = 2


def shape(job: Job) -> Iterator[Finding]:
    """verl's own default is one node of eight GPUs, whatever the cluster."""
    if (gpus := job.place.gpus) and not job.gpus_in_other_pools and not job.place.is_borrowed:
        yield from _fill(job, "trainer.nnodes", len(gpus), "the cluster's")
        yield from _fill(job, "trainer.n_gpus_per_node", min(gpus), "the cluster's")


def hydras_folder(job: Job) -> Iterator[Finding]:
    """Hydra writes under the working folder, and dies if it cannot."""
    if (
        job.place.nodes
        and not disk.room(Path.cwd())
        and not any("hydra.run.dir" in each for each in job.config.arguments)
    ):
        yield from _fill(job, "hydra.run.dir", str(job.place.scratch), "since the working folder is read-only")


def saving(job: Job) -> Iterator[Finding]:
    config = job.config
    if not job.trains:
        return
    if not config.is_set(FOLDER) and (folder := _folder(job)):
        yield from _fill(job, FOLDER, folder, "which the platform keeps")
    last_step = _last_step_unknown_to_verl(job)
    if not config.is_set("trainer.save_freq"):
        yield from _fill(job, "trainer.save_freq", _interval(job, last_step), "and at the last step")
        for role in job.trained:
            yield from _fill(
                job, f"trainer.max_{role.rpartition('.')[2]}_ckpt_to_keep", _CHECKPOINTS_KEPT, "to spare the disk"
            )
    elif last_step and job.saves and last_step % config["trainer.save_freq"]:
        yield warning(
            f"The epochs run out by step {last_step}, before trainer.total_training_steps: verl skips the last save.",
            f"Set trainer.total_training_steps={last_step}, or raise trainer.total_epochs.",
        )


def _fill(job: Job, key: str, value: object, reason: str) -> Iterator[Finding]:
    if not job.config.is_set(key) and job.config[key] != value:
        yield Finding(DEFAULT, f"{job.config.put(key, value)}, {reason}")


def _folder(job: Job) -> str | None:
    """The platform's, but never at the price of checkpoints that lie where verl would look."""
    place = job.place
    if not (nodes := place.nodes):
        return place.checkpoints
    top, ours = place.path(place.checkpoints), owner.Owner.of(job)
    if job.checkpoints and any(nodes.each(disk.steps, job.checkpoints).values()):
        return None
    if not all(nodes.each(disk.room, top).values()):
        return None
    is_anothers = (theirs := owner.find(nodes, top)) and not theirs.is_same_experiment(ours)
    has_its_own = any(nodes.each(disk.steps, top / ours.experiment).values())
    is_first = _is_first_experiment(place.scratch, ours.experiment)
    return (
        place.checkpoints if is_first and not (is_anothers or has_its_own) else f"{place.checkpoints}/{ours.experiment}"
    )


def _is_first_experiment(scratch: Path, experiment: str) -> bool:
    """The first goes to the top of the folder, so that it resumes even if its name holds the date."""
    claim = scratch / "first-experiment"
    with suppress(FileExistsError):
        claim.symlink_to(experiment)
    return os.readlink(claim) == experiment  # noqa: PTH115 (Path would tidy the text)


def _last_step_unknown_to_verl(job: Job) -> int | None:
    config = job.config
    if not (config["trainer.total_training_steps"] and (rows := datasets.training_rows(job))):
        return None
    last: int = rows // config["data.train_batch_size"] * config["trainer.total_epochs"]
    return last if last < config["trainer.total_training_steps"] else None


def _interval(job: Job, last_step: int | None) -> int:
    if not last_step:
        return _STEPS_BETWEEN_SAVES
    # However many rows the filter drops, the last step is a multiple of the epochs.
    multiple = job.config["trainer.total_epochs"] if job.config["data.filter_overlong_prompts"] else last_step
    divisors = [n for n in range(1, multiple + 1) if multiple % n == 0]
    return min(divisors, key=lambda n: max(n / _STEPS_BETWEEN_SAVES, _STEPS_BETWEEN_SAVES / n))

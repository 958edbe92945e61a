"""Checks of the SFT trainer's data and batches. Each comes from its source, and refuses only what is sure to fail."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, nearest, problem, warning
from rltrain import models
from rltrain.verl import datasets
from rltrain.verl.backends.base import FSDP_STRATEGIES
from rltrain.verl.rules import files
from rltrain.verl.run import VerlRun

_BATCH, _MICRO_BATCH = "data.train_batch_size", "data.micro_batch_size_per_gpu"
SEQUENCE = "engine.ulysses_sequence_parallel_size"


def is_fsdp(run: VerlRun) -> bool:
    return run.config["engine.strategy"] in FSDP_STRATEGIES


def batches(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if not is_fsdp(run):
        yield Finding(NOT_CHECKED, f"The batch sizes, with engine.strategy={config['engine.strategy']}.")
        return
    batch, sequence = config.count(_BATCH), config.count(SEQUENCE)
    if run.world % sequence:
        fix = nearest(SEQUENCE, sequence, lambda size: not run.world % size, run.world)
        yield problem(f"{SEQUENCE}={sequence} does not divide {run.gpus_text}.", fix)
        return
    ranks = run.world // sequence
    share, rest = divmod(batch, ranks)
    if not share:
        yield problem(f"{_BATCH}={batch} is less than the {ranks} data-parallel ranks.", f"Set it to {ranks} or more.")
    elif not config["data.use_dynamic_bsz"] and share % (micro := config.count(_MICRO_BATCH)):
        fix = nearest(_MICRO_BATCH, micro, lambda size: not share % size, share)
        yield problem(f"{_MICRO_BATCH}={micro} does not divide each rank's {share} rows of a batch.", fix)
    elif rest:
        yield warning(f"{_BATCH}={batch} is not a multiple of {ranks} ranks, so a step has {batch - rest} rows.")
    if share and (rows := datasets.training_rows(run)) is not None:
        yield from _steps(run, rows, rows // (batch - rest))


def _steps(run: VerlRun, rows: int, per_epoch: int) -> Iterator[Finding]:
    config = run.config
    if not per_epoch:
        yield problem(f"The training data has {rows} rows, which is less than {_BATCH}={config[_BATCH]}.", "Lower it.")
    elif (last := per_epoch * config["trainer.total_epochs"]) < (config["trainer.total_training_steps"] or 0):
        yield warning(
            f"The epochs run out by step {last}, before trainer.total_training_steps: verl skips the last save.",
            f"Set trainer.total_training_steps={last}, or raise trainer.total_epochs.",
        )


def paths(run: VerlRun) -> Iterator[Finding]:
    if not models.is_hub_id(model := str(run.config["model.path"])):
        yield from files.missing(run, "model.path", model)
    for name in () if run.config["data.custom_cls.path"] else datasets.names(run, "train"):
        yield from files.missing(run, "data.train_files", name)


def data(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if config["data.custom_cls.path"]:
        return
    tables, column = datasets.tables(run, "train"), config["data.messages_key"]
    if not all(tables):
        yield Finding(NOT_CHECKED, "data.train_files could not be read here, so its rows and columns are unknown.")
    for table in (table for table in tables if table and column not in table.columns):
        message = f"{table.path} has no column {column}. It has {', '.join(table.columns)}."
        yield problem(message, "Set data.messages_key to the column that holds each conversation.")

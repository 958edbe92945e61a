"""The data: its files, columns and rows, and a reward for each of its sources."""

from collections.abc import Iterator

from rlboot.specs.findings import Finding, problem
from rlboot.util.wording import count, listing
from rltrain.verl import datasets
from rltrain.verl.backends.base import CAUSE
from rltrain.verl.config_keys import REWARD, ROLLOUT
from rltrain.verl.datasets import Table
from rltrain.verl.rules import files
from rltrain.verl.run import VerlRun


def _files(run: VerlRun) -> Iterator[Finding]:
    for split in () if run.config["data.custom_cls.path"] else ("train", "val"):
        key = f"data.{split}_files"
        for name in datasets.names(run, split):
            if name.endswith(datasets.SUFFIXES) or not (
                run.cluster.nodes or (name and run.cluster.path(name).exists())
            ):
                yield from files.missing(run, key, name)
            else:
                yield problem(
                    f"{key} has {name!r}, which verl cannot read.",
                    f"Name files that end in {', '.join(datasets.SUFFIXES)}.",
                )
        try:
            datasets.tables(run, split)
        except ValueError as error:
            yield problem(f"{key}: {error}.", "Write it again, or copy it again.")


def _rows(run: VerlRun) -> Iterator[Finding]:
    if run.is_fully_async:
        return
    rows, batch = datasets.training_rows(run), run.config.count("data.train_batch_size")
    if rows is not None and rows < batch and run.trains:
        yield problem(
            f"data.train_files has {count(rows, 'row')} to train on, fewer than data.train_batch_size={batch}.",
            f"Set data.train_batch_size to {rows} or less, or add rows.",
            CAUSE,
            is_certain=not run.cluster.is_rehearsal
            or run.config[f"{ROLLOUT}.name"] == "cpu",  # a rehearsal needs few rows
        )


def _columns(run: VerlRun) -> Iterator[Finding]:
    """verl joins a split's files, and fills in what some of them lack."""
    wanted = [run.config["data.prompt_key"], *["data_source", "reward_model"] * is_scored_by_rule(run)]
    for split, tables in tables_in_use(run).items():
        for table in tables:
            if absent := [column for column in wanted if column not in table.columns]:
                yield problem(
                    f"{table.path}, in data.{split}_files, has no column {', '.join(absent)}."
                    f" It has {listing(table.columns)}.",
                    "Convert it with `rlbake build --dataset`. data.prompt_key names the prompts' column.",
                    is_certain=absent[0] == wanted[0] or "agent_name" not in table.columns,
                )


def _fields(run: VerlRun) -> Iterator[Finding]:
    wanted = {run.config["data.prompt_key"]: ["role", "content"]}
    wanted |= {"reward_model": ["ground_truth"]} if is_scored_by_rule(run) else {}
    for table in (table for tables in tables_in_use(run).values() for table in tables):
        for column, names in wanted.items():
            held = table.fields.get(column)
            if held is not None and (absent := [name for name in names if name not in held]):
                yield problem(
                    f"The column {column} of {table.path} has no {' or '.join(absent)}."
                    f" It has {listing(held) or 'text'}.",
                    "Convert the file with `rlbake build --dataset`.",
                    is_certain="agent_name" not in table.columns,
                )


def _rewards(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if not is_scored_by_rule(run) or config[f"{REWARD}.path"] or config["custom_reward_function.path"]:
        return
    for table in (table for tables in tables_in_use(run).values() for table in tables):
        if unknown := {source: rows for source, rows in table.sources.items() if not run.verl.has_reward_for(source)}:
            yield problem(
                f"verl has no reward for data_source {listing([repr(source[:80]) for source in unknown])}:"
                f" {count(sum(unknown.values()), 'row')} of {table.path}.",
                f"Set {REWARD}.path, or use a source that verl knows, such as 'openai/gsm8k'.",
                "reward-missing",
                is_certain="agent_name" not in table.columns,  # an agent may score itself
            )


def tables_in_use(run: VerlRun) -> dict[str, list[Table]]:
    config = run.config
    used = {"train": run.trains, "val": config["trainer.val_before_train"] or config["trainer.test_freq"] > 0}
    splits = [] if config["data.custom_cls.path"] else [split for split in used if used[split]]
    return {split: [table for table in datasets.tables(run, split) if table] for split in splits}


def is_scored_by_rule(run: VerlRun) -> bool:
    """Whether one of verl's own reward managers scores the rows. They read data_source and reward_model."""
    config = run.config
    others = ("reward.reward_model.enable", "distillation.enabled", f"{ROLLOUT}.agent.agent_loop_config_path")
    is_verls_own = config["reward.reward_manager.source"] == "register" and config["reward.reward_manager.name"] in (
        "naive",
        "dapo",
    )
    return is_verls_own and not any(config[key] for key in (*others, f"{ROLLOUT}.agent.agent_loop_manager_class"))


RULES = (_files, _rows, _columns, _fields, _rewards)

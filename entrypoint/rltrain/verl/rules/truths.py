"""Give each row's own answer to the reward of verl's that will score it."""

import json
import runpy
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from rlboot.specs.findings import Finding, problem
from rlboot.util.wording import count, listing
from rltrain.data import numbers
from rltrain.verl import datasets
from rltrain.verl.config_keys import REWARD
from rltrain.verl.datasets import Table
from rltrain.verl.rules.data import is_scored_by_rule, tables_in_use
from rltrain.verl.run import VerlRun

# Those of verl's rewards that import only the standard library, each with the form of a response that it reads.
_RESPONSES = {"gsm8k": "#### {}", "math_reward": "\\boxed{{{}}}", "math_dapo": "Answer: {}"}


def _truths(run: VerlRun) -> Iterator[Finding]:
    if not is_scored_by_rule(run) or run.config[f"{REWARD}.path"] or run.config["custom_reward_function.path"]:
        return
    splits = tables_in_use(run)
    unearned = {table.path: list(_unearned(run, table)) for tables in splits.values() for table in tables}
    for split, tables in splits.items():
        is_hopeless = split == "train" and all(len(unearned[table.path]) == table.rows for table in tables)
        is_hopeless = is_hopeless and all(datasets.tables(run, split))
        for table in (table for table in tables if unearned[table.path]):
            rows, unit = unearned[table.path], "row" if table.path.suffix == ".parquet" else "line"
            yield problem(
                f"{count(len(rows), 'row')} of {table.rows} in {table.path} cannot earn the reward, even with the right"
                f" answer: {listing([f'{unit} {number} ({truth})' for number, truth in rows], 5)}.",
                "verl compares a ground_truth as text. Write the final answer alone, or use `rlbake build --dataset`.",
                "reward-error",
                is_certain=is_hopeless and "agent_name" not in table.columns,
            )


def _unearned(run: VerlRun, table: Table) -> Iterator[tuple[int, str]]:
    names = {source: name for source in table.sources if (name := run.verl.reward_module_for(source)) in _RESPONSES}
    for number, row in enumerate(datasets.rows_of(table, "data_source", "reward_model") if names else (), 1):
        if (name := names.get(row["data_source"])) and isinstance(row.get("reward_model"), dict):
            truth = json.dumps(row["reward_model"].get("ground_truth"), default=str)
            if not _earns(run.verl.folder / f"utils/reward_score/{name}.py", truth):
                yield number, truth[:40]


@lru_cache(maxsize=10_000)
def _earns(module: Path, as_json: str) -> bool:
    """A model writes 7, and not 007 or $7."""
    truth = json.loads(as_json)
    answer = numbers.plain(str(truth)) if module.stem == "gsm8k" else numbers.in_a_box(str(truth))
    try:
        result = _reward_in(module)(_RESPONSES[module.stem].format(answer), truth)
    except (AttributeError, TypeError):  # it is no text
        return False
    return bool((result["score"] if isinstance(result, dict) else result) > 0)


@cache
def _reward_in(path: Path) -> Callable[[str, object], Any]:
    """By its file, since verl's package imports torch."""
    reward: Callable[[str, object], Any] = runpy.run_path(str(path))["compute_score"]
    return reward


RULES = (_truths,)

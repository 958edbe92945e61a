"""The user's reward function. `check` imports and calls it, and a launch only reads its file."""

import ast
import copy
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rlboot.util.wording import count, listing
from rltrain.verl import datasets
from rltrain.verl.config_keys import REWARD, ROLLOUT
from rltrain.verl.rules import files
from rltrain.verl.run import VerlRun
from rltrain.verl.trial import failure, process
from rltrain.verl.trial.failure import Failure
from rltrain.verl.trial.reward import (
    BIND,
    CALL,
    KEYWORDS,
    LOAD,
    RESULT,
    RIGHT,
    WRONG,
    Earnings,
    Reward,
    Step,
    attempt,
    earnings,
)
from rltrain.verl.user_code import RUNTIME_ENV

_SECONDS = 30
_REWARD_MODELS_KEYWORDS = ("reward_router_address", "reward_model_tokenizer")
_TURNS = {"num_turns": 2, "rollout_reward_scores": {}}
# verl's own reward managers, and what each adds to extra_info.
_MANAGERS: dict[str, dict[str, Any]] = {
    "naive": _TURNS,
    "remote": _TURNS,
    "gdpo": {"experiment_name": "check"},
    "dapo": {},
    "rate_limited": {},
}
_VERBS = {LOAD: "cannot be imported:", BIND: "does not take verl's arguments:", CALL: "raised", RESULT: "returned"}


def _function(run: VerlRun) -> Iterator[Finding]:
    if not (path := run.config[f"{REWARD}.path"]):
        return
    findings = [] if path.startswith("pkg://") else list(_read(run, path.removeprefix("file://")))
    yield from findings
    if not findings and "RLBOOT_CHECK" in run.cluster.env:
        reward = _planned(run)
        env = {name: str(value) for name, value in (run.config[f"{RUNTIME_ENV}.env_vars"] or {}).items()}
        yield from (findings := list(judge(run, reward, *process.run(partial(attempt, reward), env, _SECONDS))))
        yield from _unearned(run, reward, env) if not findings and run.trains else ()


def _unearned(run: VerlRun, reward: Reward, env: dict[str, str]) -> Iterator[Finding]:
    """Only a warning, since the reward may want another form of response than those that are made up here."""
    table = next(table for table in datasets.tables(run, "train") if table)
    trial = partial(earnings, reward, table, _MANAGERS[_manager(run)], run.config[f"{REWARD}.reward_kwargs"] or {})
    for found in process.run(trial, env, _SECONDS)[0]:
        if isinstance(found, Earnings) and found.unearned:
            is_all, rows = len(found.unearned) == found.tried, listing([f"row {n}" for n in found.unearned], 5)
            yield warning(
                f"The reward {reward.name} gives a row's own answer no more than a wrong one, in"
                f" {len(found.unearned)} of the {count(found.tried, 'row')} tried in {table.path}: {rows}.",
                "If it wants a form of response that `check` does not know, that is as it should be."
                if is_all
                else "Correct their ground_truth, or the reward.",
            )


def _read(run: VerlRun, name: str) -> Iterator[Finding]:
    yield from files.missing(run, f"{REWARD}.path", name)
    if not (path := run.cluster.path(name)).is_file():
        return
    function, source = str(run.config[f"{REWARD}.name"]), path.read_bytes()
    try:
        ast.parse(source, name)
    except SyntaxError as error:
        yield problem(f"The reward {_VERBS[LOAD]} {failure.of(error).quoted(os.environ)}.", "Correct that line.")
        return
    if not any(word.encode() in source for word in (function, "import *", "globals()", "__getattr__")):
        message = f"{name} has no {function}, the function that {REWARD}.name names."
        yield problem(message, "Name a function in that file.", "reward-missing")


def _planned(run: VerlRun) -> Reward:
    config, manager = run.config, _manager(run)
    path, name, own = config[f"{REWARD}.path"], str(config[f"{REWARD}.name"]), config[f"{REWARD}.reward_kwargs"] or {}
    if manager not in _MANAGERS:
        return Reward(path, name, None)
    if config["reward.reward_model.enable"]:
        return Reward(path, name, (*KEYWORDS, *_REWARD_MODELS_KEYWORDS, *own))
    calls = []
    for row in datasets.samples(run):
        truth, extra = row["reward_model"]["ground_truth"], {**(row.get("extra_info") or {}), **_MANAGERS[manager]}
        for answer in (RIGHT, WRONG):
            values = (row["data_source"], answer.format(truth), truth, extra)
            calls.append(copy.deepcopy(dict(zip(KEYWORDS, values, strict=True)) | own))
    return Reward(path, name, (*KEYWORDS, *own), calls, is_in_a_thread=manager != "remote")


def judge(run: VerlRun, reward: Reward, results: Sequence[Step | Failure], ending: str) -> Iterator[Finding]:
    steps = [each if isinstance(each, Step) else Step(CALL, each) for each in results]
    subject = f"The reward {reward.name} of {reward.path}"
    failed = {step.kind: step.failure for step in reversed(steps) if step.failure}
    tries = [step.failure for step in steps if step.kind in (CALL, RESULT)]
    always_fails = len(tries) == len(reward.calls) and all(each and each.is_in_the_code for each in tries)
    for kind, each in failed.items():
        yield _finding(run, reward, subject, kind, each, always_fails=always_fails)
    if ending or (not failed and len(steps) < 1 + (reward.keywords is not None) + len(reward.calls)):
        yield Finding(NOT_CHECKED, f"{subject} did not finish: it {ending or 'ended its process'}.")
    elif not failed and reward.keywords is None:
        yield Finding(NOT_CHECKED, f"{subject} was imported, but not called: its reward manager is not one of verl's.")
    elif not failed and not reward.calls:
        lack = "its reward model" if run.config["reward.reward_model.enable"] else "rows that rlboot can read"
        yield Finding(NOT_CHECKED, f"{subject} takes verl's arguments, but was not called: that needs {lack}.")


def _finding(run: VerlRun, reward: Reward, subject: str, kind: str, failed: Failure, *, always_fails: bool) -> Finding:
    config = run.config
    variables = {**os.environ, "ray": config[f"{RUNTIME_ENV}.env_vars"], "own": config[f"{REWARD}.reward_kwargs"]}
    error = failed.quoted(variables)
    message = f"{subject} {_VERBS[kind]} {error}."
    if failed.need:
        return Finding(NOT_CHECKED, f"{subject} may need {failed.need}, which `check` lacks: {error}.")
    if failed.is_in_the_code and kind != RESULT and (supplier := _supplier(run, reward, failed)):
        return Finding(NOT_CHECKED, f"{message} It may work with what {supplier} brings.")
    if kind == LOAD and not failed.is_in_the_code:
        return Finding(NOT_CHECKED, message, "The job will fail too, unless it has something that `check` lacks.")
    if failed.missing_module:
        fix, cause = "Correct the name, or add it with `rlbake build --pip` or `--src`.", "missing-module"
    elif kind == BIND:
        fix, cause = f"verl passes these by name: {', '.join(reward.keywords or ())}.", "reward-error"
    elif kind == RESULT:
        fix, cause = 'Return a finite number for every answer, or a dict that has one as "score".', "reward-error"
    else:
        dropped = " The answer was made up, but verl drops each prompt for which the reward raises."
        fix, cause = "Correct that line." + dropped * (kind == CALL), "reward-error"
    is_certain = kind == LOAD or (_ends_the_job(run) and (kind == BIND or always_fails))
    return problem(message, fix, cause, is_certain=is_certain)


def _supplier(run: VerlRun, reward: Reward, failed: Failure) -> str | None:
    is_the_reward = f"{reward.path.replace('/', '.')}.".startswith(f"pkg:..{failed.missing_module}.")
    return files.supplier(run) or ("the platform" if is_the_reward and not files.has_code(run) else None)


def _manager(run: VerlRun) -> str:
    is_registered = run.config["reward.reward_manager.source"] == "register"
    return str(run.config["reward.reward_manager.name"]) if is_registered else ""


def _ends_the_job(run: VerlRun) -> bool:
    """Whether a call that always fails does. A user's agent may score itself, and rate_limited scores an error as 0."""
    own_agents = (f"{ROLLOUT}.agent.{key}" for key in ("agent_loop_config_path", "agent_loop_manager_class"))
    is_verls_agent = run.config[f"{ROLLOUT}.agent.default_agent_loop"] in ("single_turn_agent", "tool_agent")
    return is_verls_agent and _manager(run) != "rate_limited" and not any(run.config[key] for key in own_agents)


RULES = (_function,)

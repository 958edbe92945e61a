"""Checks of the trainer's settings. Each rule comes from verl's source, and refuses only what is sure to fail."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rltrain.verl import backends
from rltrain.verl.config import NotACountError
from rltrain.verl.rules import (
    asynchronous,
    batches,
    cluster,
    data,
    files,
    keys,
    logger,
    memory,
    model,
    names,
    packages,
    reward,
    rollout,
    truths,
)
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

Rule = Callable[[VerlRun], Iterable[Finding]]


def _parallel_sizes(run: VerlRun) -> Iterable[Finding]:
    return backends.of(run).problems()


# By their names in RLBOOT_SKIP.
RULES: dict[str, tuple[Rule, ...]] = {
    "keys": keys.RULES,
    "names": names.RULES,
    "packages": packages.RULES,
    "cluster": cluster.RULES,
    "parallel": (_parallel_sizes,),
    "batches": batches.RULES,
    "rollout": rollout.RULES,
    "asynchronous": asynchronous.RULES,
    "model": model.RULES,
    "memory": memory.RULES,
    "data": (*data.RULES, *truths.RULES),
    "files": files.RULES,
    "reward": reward.RULES,
    "logger": logger.RULES,
}


def apply(run: VerlRun) -> list[Finding]:
    """If the run does not fit the cluster, the other rules check it at the size that would fit."""
    resized = cluster.resized(run)
    findings = [
        replace(finding, check=name)
        for name, rules in RULES.items()
        for rule in rules
        for finding in _guarded(rule, run if name == "cluster" else resized)
    ]
    return list({finding.message: finding for finding in findings}.values())


def _guarded(rule: Rule, run: VerlRun) -> Iterable[Finding]:
    try:
        yield from rule(run)
    except NotACountError as error:
        key, value = error.args
        if key not in run.config:
            return  # the rule is for another trainer
        # An empty value is a variable that the platform may yet set.
        is_certain = not isinstance(value, float) and (value != "" or run.cluster.nodes is not None)
        yield problem(f"{key} is {value!r}.", "Set it to an integer, 1 or more.", is_certain=is_certain)
    except Exception as error:  # a value of a kind that the rule does not expect proves nothing
        if run.verl.version == SUPPORTED_VERSION:
            yield Finding(NOT_CHECKED, f"{rule.__name__.strip('_').replace('_', ' ')}: {str(error)[:200]}")

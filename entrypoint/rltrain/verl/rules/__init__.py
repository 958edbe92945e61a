"""Why a job cannot work. Each rule comes from verl's source, and refuses only what is sure to fail."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rltrain.verl.config import NotACountError
from rltrain.verl.job import Job
from rltrain.verl.rules import batches, cluster, data, keys, logger, model, parallel, rollout

Rule = Callable[[Job], Iterable[Finding]]

# By their names in RLBOOT_SKIP.
RULES: dict[str, tuple[Rule, ...]] = {
    "keys": keys.RULES,
    "cluster": cluster.RULES,
    "parallel": parallel.RULES,
    "batches": batches.RULES,
    "rollout": rollout.RULES,
    "model": model.RULES,
    "data": data.RULES,
    "logger": logger.RULES,
}


def apply(job: Job) -> list[Finding]:
    """Where the job does not fit the cluster, its sizes are judged as they will be once it does."""
    refitted = cluster.refitted(job)
    findings = [
        replace(finding, check=name)
        for name, rules in RULES.items()
        for rule in rules
        for finding in _guarded(rule, job if name == "cluster" else refitted)
    ]
    return list({finding.message: finding for finding in findings}.values())


def _guarded(rule: Rule, job: Job) -> Iterable[Finding]:
    try:
        yield from rule(job)
    except NotACountError as error:
        key, value = error.args
        # An empty one is a variable that the platform may yet set.
        is_certain = not isinstance(value, float) and (value != "" or job.place.nodes is not None)
        yield problem(f"{key} is {value!r}.", "Give it a whole number, 1 or more.", is_certain=is_certain)
    except Exception as error:  # a value of a kind that the rule does not expect proves nothing
        yield Finding(NOT_CHECKED, f"{rule.__name__.strip('_').replace('_', ' ')}: {str(error)[:200]}")

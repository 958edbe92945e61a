"""How far the rules hold. They come from one verl's own main, and a job may have another verl, or a main of its own."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding
from rlboot.util.wording import count, listing
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

# A main with its own training loop is bound by these rules only if it calls that function of verl's.
_FUNCTIONS = {"batches": "validate_config", "data": "create_rl_dataset"}
_CLUSTER = "cluster"


def holds(finding: Finding, run: VerlRun) -> bool:
    """Whether a problem is sure to end this job too."""
    if run.main and run.main.assigns_a_key_in(str(finding)):
        return False
    if run.verl.version != SUPPORTED_VERSION:
        return finding.check == _CLUSTER
    if run.main and run.main.replaces_the_settings:
        return finding.check in (_CLUSTER, "keys")
    return finding.check not in _rules_in_doubt(run)


def describe(run: VerlRun) -> Iterator[Finding]:
    if run.verl.version != SUPPORTED_VERSION:
        message = f"The checks are written for verl {SUPPORTED_VERSION}, and this is {run.verl.version}."
        yield Finding(NOT_CHECKED, f"{message} Only the cluster's shape is checked in full, and the other rules warn.")
        return
    if unknown := [key for key in run.config.unknown_keys() if not key.startswith(f"{run.rollout_pool}.n")]:
        yield Finding(NOT_CHECKED, f"No rule reads {count(len(unknown), 'setting')} of its own: {listing(unknown, 5)}.")
    if run.main and run.main.replaces_the_settings:
        message = f"{run.main.name} replaces its settings, so all rules only warn, except `cluster` and `keys`."
        yield Finding(NOT_CHECKED, message)
    elif run.main and run.main.has_own_loop:
        rules = ["the sizes within a step", *(f"`{name}`" for name in _rules_in_doubt(run))]
        message = f"{run.main.name} has a training loop of its own, so these rules only warn: {', '.join(rules)}."
        yield Finding(NOT_CHECKED, message)


def _rules_in_doubt(run: VerlRun) -> list[str]:
    if not (run.main and run.main.has_own_loop):
        return []
    return [name for name, function in _FUNCTIONS.items() if not run.main.mentions(function)]

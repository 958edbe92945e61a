"""Save the last finished step when rlboot gives notice. Each of verl's two trainers has its own way in."""

from collections.abc import Iterator

from rlboot.specs.findings import DEFAULT, Finding, warning
from rltrain.verl.config_keys import ROLLOUT
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

_KEY, _MANAGER = f"{ROLLOUT}.agent.agent_loop_manager_class", f"{__name__}.legacy.Manager"


def install(run: VerlRun) -> Iterator[Finding]:
    """The current trainer needs no setting: rltrain.hook registers `current` wherever it is imported."""
    if run.is_v1 or not _is_possible(run):
        return
    if not run.config[_KEY]:
        yield Finding(DEFAULT, f"{run.config.put(_KEY, _MANAGER)}, to keep the metrics and to save at a stop")
    elif run.saves:
        yield warning(f"With your own {_KEY}, the legacy trainer does not save when the job is stopped.")


def is_installed(run: VerlRun) -> bool:
    return _is_possible(run) and run.saves and (run.is_v1 or run.config[_KEY] == _MANAGER)


def _is_possible(run: VerlRun) -> bool:
    has_own_loop = run.is_experimental or (run.main and run.main.has_own_loop)
    is_followed = run.cluster.nodes and not run.cluster.is_borrowed and "notice" not in run.cluster.skip
    return bool(run.verl.version == SUPPORTED_VERSION and is_followed and not has_own_loop)

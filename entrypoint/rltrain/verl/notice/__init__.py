"""Save the last finished step when rlboot gives notice. Each of verl's two trainers has its own way in."""

from collections.abc import Iterator

from rlboot.specs.findings import DEFAULT, Finding, warning
from rltrain.verl.config_keys import ROLLOUT
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

_MANAGER = f"{ROLLOUT}.agent.agent_loop_manager_class"


def install(run: VerlRun) -> Iterator[Finding]:
    """The current trainer needs no setting: rltrain.hook registers `current` wherever it is imported."""
    is_known = run.verl.version == SUPPORTED_VERSION and not (
        run.is_experimental or (run.main and run.main.has_own_loop)
    )
    if run.is_v1 or not (is_known and run.saves and run.cluster.nodes) or run.cluster.is_borrowed:
        return
    if run.config[_MANAGER]:
        yield warning(f"With your own {_MANAGER}, the legacy trainer does not save when the job is stopped.")
    else:
        yield Finding(DEFAULT, f"{run.config.put(_MANAGER, f'{__name__}.legacy.Manager')}, to save at a stop")

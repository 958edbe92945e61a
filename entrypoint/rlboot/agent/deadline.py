"""Stop the job while there is still time to save it."""

import asyncio
import statistics
import time
from datetime import datetime, timezone

from rlboot.specs.settings import SHUTDOWN_SECONDS
from rlboot.specs.verdict import DEADLINE, Outcome
from rlboot.state import Attempt
from rlboot.supervisor import Supervisor
from rlboot.util.console import say

_SECONDS_BETWEEN_LOOKS = 1
_STEPS_TIMED = 20


async def watch(attempt: Attempt, supervisor: Supervisor) -> None:
    node = attempt.node
    if not (deadline := node.deadline):
        return
    when = f"{datetime.fromtimestamp(deadline, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    if attempt.number == 1 and deadline > node.started:
        say(f"the deadline is {when}. The job will save and stop before it.")
    most = (deadline - node.started) / 2  # the rest is for work
    while deadline - time.time() > max(
        0, min(most, node.settings.stop_timeout + SHUTDOWN_SECONDS + _step(attempt, supervisor))
    ):
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    fix = "Start it again to resume. If the time limit was raised meanwhile, set RLBOOT_DEADLINE; 0 is never."
    attempt.decide(Outcome.STOPPED.because(f"Stopped for the deadline of {when}.", fix, cause=DEADLINE))


def _step(attempt: Attempt, supervisor: Supervisor) -> float:
    """A trainer that can save at once is stopped only if its step would not end in time. Any other must finish it."""
    if not (history := attempt.history.refresh()).is_listening:
        return 0
    usual = statistics.median([*supervisor.logbook.step_seconds.values()][-_STEPS_TIMED:] or [0])
    return max(0, supervisor.logbook.last_step_ended + usual - time.monotonic()) if history.saves_at_once else usual

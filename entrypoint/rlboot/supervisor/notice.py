"""Let the trainer save before it is signalled. A signal would end Ray's driver, and every actor with it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from rlboot.specs import events
from rlboot.state import Attempt
from rlboot.supervisor.observer import Observer
from rlboot.supervisor.stopping import Work
from rlboot.util.console import say

_POLL_SECONDS = 0.1
_SECONDS_FOR_THE_LAST_STEPS_LINE = 2  # Ray forwards output late


def give(attempt: Attempt) -> None:
    """On every node, since verl's controller may be on any."""
    with suppress(OSError):
        (attempt.folder / events.NOTICE).touch()


async def await_answer(attempt: Attempt, observer: Observer, look: Callable[[], Work], seconds: float) -> bool:
    """Returns False if the time ran out."""
    history, deadline = attempt.history.refresh(), time.monotonic() + seconds
    if history.is_listening:
        say(f"asking the trainer to save its last finished step, within {seconds:g} s")
    while not (halted := history.refresh().halted):
        if not (history.is_listening and look().processes):
            return True
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    deadline = min(deadline, time.monotonic() + _SECONDS_FOR_THE_LAST_STEPS_LINE)
    while not attempt.rank and observer.last_step < halted.step and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return True

"""Let the trainer save before it is signalled. A signal would end Ray's driver, and every actor with it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from rlboot.specs import events
from rlboot.state import Attempt
from rlboot.supervisor.stopping import Work
from rlboot.util.console import say

_POLL_SECONDS = 0.1
_SECONDS_FOR_THE_LAST_LINES = 2  # Ray forwards output late


def give(attempt: Attempt) -> None:
    """On every node, since verl's controller may be on any."""
    with suppress(OSError):
        (attempt.folder / events.NOTICE).touch()


async def await_answer(attempt: Attempt, look: Callable[[], Work], seconds: float) -> bool:
    """Returns False if the time ran out."""
    history, deadline = attempt.history.refresh(), time.monotonic() + seconds
    if history.is_listening:
        say(f"asking the trainer to save its last finished step, within {seconds:g} s")
    while not history.refresh().halted:
        if not (history.is_listening and look().processes):
            return True
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    await asyncio.sleep(min(_SECONDS_FOR_THE_LAST_LINES, deadline - time.monotonic()))
    return True

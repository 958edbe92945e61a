"""A time limit for a coroutine."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


async def within(seconds: float, work: Coroutine[Any, Any, Result]) -> Result:
    """Raises the built-in TimeoutError.

    Before Python 3.12, `asyncio.wait_for` drops a cancellation that comes just as the work ends, so
    that a retry loop around it can outlive its own deadline.
    """
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if task.done():
            return task.result()
        raise TimeoutError
    finally:
        task.cancel()
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # or asyncio logs it as unheard

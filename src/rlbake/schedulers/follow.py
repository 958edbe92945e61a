"""Watch a job until it ends, on any scheduler."""

import time
from collections.abc import Callable
from typing import TextIO

import click

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.schedulers.base import LostSightError, Scheduler, Status, UnknownJobError

_SECONDS_OUT_OF_SIGHT = 1800  # long enough to log in again, or for a network to come back


def look(job: Scheduler) -> Status:
    try:
        return job.status()
    except (LostSightError, BadInputError):
        raise
    except RlbakeError as error:
        cause = f"Could not get the job's state, so it may still be running. {error.cause}"
        raise LostSightError(cause, error.fix, details=error.details) from error


def show_new_lines(job: Scheduler, stream: TextIO) -> bool:
    """Returns whether there were any."""
    count = 0
    for count, (node, line) in enumerate(job.new_lines(), 1):  # noqa: B007
        click.echo(f"{node} | {line}" if node else line, stream)
    return bool(count)


def until_it_ends(job: Scheduler, log: TextIO | None, *, has_been_seen: bool = False) -> Status:
    """Says each change of state, and shows the job's output in `log`."""
    show = _patient(lambda: show_new_lines(job, log)) if log else bool
    last, last_seen, is_out_of_sight = None, time.monotonic(), False
    while True:
        try:
            status = look(job)
        except LostSightError as error:
            is_hopeless = isinstance(error, UnknownJobError) or not (has_been_seen or last)
            if is_hopeless or time.monotonic() > last_seen + _SECONDS_OUT_OF_SIGHT:
                raise
            if not is_out_of_sight:
                say(f"warning: {error} rlbake keeps trying for {_SECONDS_OUT_OF_SIGHT // 60} minutes.", "yellow")
            is_out_of_sight = True
        else:
            last_seen, is_out_of_sight = time.monotonic(), False
            if status.exit_code is not None:
                _show_the_rest(job, show)
                return status
            if last != (last := status):
                say(str(status))
            show()
        time.sleep(job.seconds_between_looks)


def _show_the_rest(job: Scheduler, show: Callable[[], bool]) -> None:
    quiet_until = time.monotonic() + job.log_lag
    while show() or (show is not bool and time.monotonic() < quiet_until):
        time.sleep(min(job.log_lag, 1))


def _patient(show: Callable[[], bool]) -> Callable[[], bool]:
    """A log that cannot be read is reported once, and asked for again."""
    said: set[str] = set()

    def show_or_warn() -> bool:
        try:
            return show()
        except RlbakeError as error:
            if error.cause not in said:
                say(f"warning: cannot show the log. {error}", "yellow")
            said.add(error.cause)
            return False

    return show_or_warn

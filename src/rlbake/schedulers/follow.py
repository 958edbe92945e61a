"""Watch a job until it ends, on any scheduler."""

import time
from typing import TextIO

import click

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.schedulers.base import LostSightError, Scheduler, Status, UnknownJobError
from rlbake.view import View

_SECONDS_OUT_OF_SIGHT = 1800  # long enough to log in again, or for a network to come back


def look(job: Scheduler) -> Status:
    try:
        return job.status()
    except (LostSightError, BadInputError):
        raise
    except RlbakeError as error:
        cause = f"Could not get the job's state, so it may still be running. {error.cause}"
        raise LostSightError(cause, error.fix, details=error.details) from error


def show_new_lines(job: Scheduler, log: TextIO | View) -> bool:
    """Returns whether there were any."""
    count = 0
    for count, (node, line) in enumerate(job.new_lines(), 1):  # noqa: B007
        if isinstance(log, View):
            log.read(node, line)
        else:
            click.echo(f"{node} | {line}" if node else line, log)
    if isinstance(log, View):
        log.catch_up()
    return bool(count)


def until_it_ends(job: Scheduler, log: TextIO | View | None) -> Status:
    """Says each change of state, and shows the job's output in `log`."""
    output = _Output(job, log)
    last, last_seen, is_out_of_sight = None, time.monotonic(), False
    while True:
        try:
            status = look(job)
        except LostSightError as error:
            if isinstance(error, UnknownJobError) or time.monotonic() > last_seen + _SECONDS_OUT_OF_SIGHT:
                raise
            if not is_out_of_sight:
                say(f"warning: {error} rlbake keeps trying for {_SECONDS_OUT_OF_SIGHT // 60} minutes.", "yellow")
            is_out_of_sight = True
        else:
            last_seen, is_out_of_sight = time.monotonic(), False
            if status.exit_code is not None:
                output.show_the_rest()
                return status
            if last != (last := status):
                say(str(status))
            output.show()
        time.sleep(job.seconds_between_looks)


class _Output:
    def __init__(self, job: Scheduler, log: TextIO | View | None) -> None:
        self._job, self._log, self._warnings = job, log, set[str]()

    def show(self) -> bool:
        """A log that cannot be read is reported once, and asked for again."""
        try:
            return self._log is not None and show_new_lines(self._job, self._log)
        except RlbakeError as error:
            if error.cause not in self._warnings:
                say(f"warning: cannot show the log. {error} {error.details}".strip(), "yellow")
            self._warnings.add(error.cause)
            return False

    def show_the_rest(self) -> None:
        last_due = time.monotonic() + self._job.log_lag
        while self.show() or (self._log and time.monotonic() < last_due):
            time.sleep(min(self._job.log_lag, 1))

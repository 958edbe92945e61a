"""What the commands that start or follow a job share."""

import json
import shlex
from typing import TextIO

import click

from rlbake.cli import values
from rlbake.console import say
from rlbake.schedulers import follow, history
from rlbake.schedulers.base import Handle, Scheduler, State, Status, UnknownJobError

_COLOURS = {State.SUCCEEDED: "green", State.FAILED: "red", State.STOPPED: "red"}
handle_argument = click.argument(
    "handle", type=values.Parsed("handle", history.handle_of, lambda: [e.job for e in history.entries()])
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def started(handle: Handle, name: str, result: str | None, *, as_json: bool) -> None:
    """`result` is what goes to stdout without --json."""
    history.add(handle, name)
    say(f"Started {handle}")
    say(f"`rlbake status {shlex.quote(name)}` says how it is doing. There are also `logs`, `stop` and `fetch`.")
    if as_json or result:
        click.echo(json.dumps({"job": str(handle)}) if as_json else result)


def look(handle: Handle, job: Scheduler) -> Status:
    """A scheduler forgets, but this machine may have seen the job end."""
    try:
        history.note(handle, found := follow.look(job))
    except UnknownJobError:
        if not (remembered := history.ending_of(handle)):
            raise
        return remembered
    return found


def look_if_possible(handle: Handle, job: Scheduler) -> Status | None:
    """None for a job that nobody remembers, and whose files are here all the same."""
    try:
        return look(handle, job)
    except UnknownJobError as error:
        if not ((folder := job.folder()) and folder.is_dir()):
            raise
        say(f"warning: {error.cause}", "yellow")
        return None


def watch(handle: Handle, job: Scheduler, log: TextIO | None) -> Status:
    try:
        ended = follow.until_it_ends(job, log)
    except KeyboardInterrupt:
        say(f"The job goes on, and is still billed. `rlbake logs {handle} --follow` follows it again.", "yellow")
        say(f"`rlbake stop {handle}` stops it.", "yellow")
        raise
    history.note(handle, ended)
    return ended


def announce(found: Status, name: str = "") -> None:
    say(f"{name} {found}".strip(), _COLOURS.get(found.state, ""))

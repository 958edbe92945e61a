"""What the commands that start or follow a job share."""

import json
import shlex
from contextlib import nullcontext
from dataclasses import replace
from typing import TextIO

import click

from rlbake import view
from rlbake.cli import config, values
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.schedulers import follow, history
from rlbake.schedulers.base import Handle, Scheduler, State, Status, UnknownJobError
from rlbake.text import printable
from rlbake.view import Detail, View

_COLOURS = {State.SUCCEEDED: "green", State.FAILED: "red", State.STOPPED: "red"}
handle_argument = click.argument(
    "handle", type=values.Parsed("handle", history.handle_of, lambda: [e.job for e in history.entries()])
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet_flag = click.option("-q", "--quiet", is_flag=True, help="Print only phases, steps, warnings and the verdict.")
verbose_flag = click.option("--verbose", is_flag=True, help="Print every line of the log, on a terminal too.")


def detail(*, quiet: bool, verbose: bool) -> Detail:
    """A flag on the command line wins over the other one in rlbake.toml."""
    if quiet and verbose:
        quiet, verbose = not config.is_from_file("quiet"), not config.is_from_file("verbose")
        if quiet and verbose:
            raise BadInputError("--quiet and --verbose contradict each other.", "Give only one of them.")
        if not (quiet or verbose):
            raise BadInputError(f"{config.FILE} sets both quiet and verbose.", "Keep only one of them.")
    return Detail.QUIET if quiet else Detail.VERBOSE if verbose else Detail.USUAL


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


def watch(handle: Handle, job: Scheduler, log: TextIO | None, detail: Detail = Detail.USUAL) -> Status:
    shown = view.choose(detail, log) if log else None
    try:
        with shown or nullcontext():
            ended = follow.until_it_ends(job, shown or log)
    except KeyboardInterrupt:
        say(f"The job goes on, and is still billed. `rlbake logs {handle} --follow` follows it again.", "yellow")
        say(f"`rlbake stop {handle}` stops it.", "yellow")
        raise
    history.note(handle, ended)
    return conclude(handle, shown, ended) if shown else ended


def conclude(handle: Handle, shown: View, found: Status) -> Status:
    """The view has hidden rlboot's verdict, which says more than a scheduler does, so that becomes the reason."""
    if found.exit_code is None:
        return found
    shown.leave_the_panel()
    shown.conclude(found.exit_code, f"printed by `rlbake logs {handle}`")
    ending = shown.state.nodes.ending(found.exit_code)
    return replace(found, reason="\n".join(ending.sentence) if ending else printable(found.reason))


def announce(found: Status, name: str = "") -> None:
    say(f"{name} {found}".strip(), _COLOURS.get(found.state, ""))

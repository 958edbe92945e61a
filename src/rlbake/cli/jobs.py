import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import click
from rich.table import Table

from rlbake import schedulers
from rlbake.cli import following
from rlbake.console import out as stdout
from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.schedulers import follow, history
from rlbake.schedulers.base import Handle


@click.command("jobs")
@following.json_flag
def command(as_json: bool) -> int:
    """List the jobs that were started from this machine, the oldest first.

    \b
    Example:
      rlbake jobs
    """
    with ThreadPoolExecutor(8) as pool:
        entries = list(pool.map(_refreshed, history.entries()))
    if as_json:
        click.echo(json.dumps([asdict(entry) for entry in entries]))
    elif entries:
        table = Table("NAME", "SUBMITTED", "STATE", "HANDLE", box=None, pad_edge=False)
        for entry in entries:
            table.add_row(entry.name, entry.submitted, entry.state, entry.job)
        stdout.print(table, width=10_000, crop=False)  # a handle that is cut or wrapped cannot be copied
    else:
        say("No job has been started from here, with `rlbake submit` or `rlbake run --detach`.")
    return 0


def _refreshed(entry: history.Entry) -> history.Entry:
    if entry.state:
        return entry
    try:
        found = follow.look(schedulers.find(handle := Handle.parse(entry.job)))
    except RlbakeError as error:
        return replace(entry, state="unknown", reason=error.cause)
    history.note(handle, found)
    return entry.with_status(found)

import sys

import click

from rlbake import schedulers, view
from rlbake.cli import following
from rlbake.schedulers import follow
from rlbake.schedulers.base import Handle
from rlbake.view import Detail


@click.command("logs")
@following.handle_argument
@click.option("-f", "--follow", "to_the_end", is_flag=True, help="Go on until the job ends. Ctrl-C leaves it running.")
@following.quiet_flag
@following.verbose_flag
def command(handle: Handle, to_the_end: bool, quiet: bool, verbose: bool) -> int:
    """Print a job's output, from its start. On a terminal, --follow shows a live view instead.

    \b
    Example:
      rlbake logs my-job --follow
    """
    detail, job = following.detail(quiet=quiet, verbose=verbose), schedulers.find(handle)
    found = following.look_if_possible(handle, job)
    if found and to_the_end and (found.exit_code is None or job.log_lag):
        following.announce(following.watch(handle, job, sys.stdout, detail))
    elif (detail is Detail.QUIET or (found and to_the_end)) and (shown := view.choose(detail, sys.stdout)):
        with shown:
            follow.show_new_lines(job, shown)
        if found:
            following.announce(following.conclude(handle, shown, found))
    elif (not follow.show_new_lines(job, sys.stdout) or to_the_end) and found:
        following.announce(found)
    return 0

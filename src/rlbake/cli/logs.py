import sys

import click

from rlbake import schedulers
from rlbake.cli import following
from rlbake.schedulers import follow
from rlbake.schedulers.base import Handle


@click.command("logs")
@following.handle_argument
@click.option("-f", "--follow", "to_the_end", is_flag=True, help="Go on until the job ends. Ctrl-C leaves it running.")
def command(handle: Handle, to_the_end: bool) -> int:
    """Print a job's output, from its start.

    \b
    Example:
      rlbake logs my-job --follow
    """
    job = schedulers.find(handle)
    found = following.look_if_possible(handle, job)
    if found and to_the_end and (found.exit_code is None or job.log_lag):
        following.announce(following.watch(handle, job, sys.stdout))
    elif (not follow.show_new_lines(job, sys.stdout) or to_the_end) and found:
        following.announce(found)
    return 0

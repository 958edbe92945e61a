import click

from rlbake import schedulers
from rlbake.cli import following
from rlbake.console import say
from rlbake.schedulers.base import Handle


@click.command("stop")
@following.handle_argument
@click.option("--wait", is_flag=True, help="Wait until it has ended.")
def command(handle: Handle, wait: bool) -> int:
    """Stop a job, and give it its time to save.

    \b
    Example:
      rlbake stop my-job
    """
    job = schedulers.find(handle)
    if (found := following.look(handle, job)).exit_code is not None:
        say(f"The job has ended already: {found}")
        return 0
    job.stop()
    if wait:
        following.announce(following.watch(handle, job, None))
    else:
        say(f"The job has been asked to stop. `rlbake status {handle} --wait` waits for that.")
    return 0

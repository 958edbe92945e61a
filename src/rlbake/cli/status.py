import json
from dataclasses import asdict

import click

from rlbake import schedulers
from rlbake.cli import following
from rlbake.schedulers.base import Handle


@click.command("status")
@following.handle_argument
@click.option("--wait", is_flag=True, help="Wait for the job's end, and exit with its code.")
@following.json_flag
def command(handle: Handle, wait: bool, as_json: bool) -> int:
    """Say whether a job waits, runs or has ended, and why. Exits 76 if that cannot be learned.

    HANDLE is what `submit` printed, or the name of a job from this machine.

    \b
    Example:
      rlbake status sagemaker://us-west-2/my-job --wait
    """
    job = schedulers.find(handle)
    if (found := following.look(handle, job)).exit_code is None and wait:
        found = following.watch(handle, job, None)
    click.echo(json.dumps({"job": str(handle), **asdict(found)}) if as_json else str(found))
    return (found.exit_code or 0) if wait else 0

import shlex

import click

from rlbake.cli import config
from rlbake.cli.submit import shared
from rlbake.console import say
from rlbake.instances import Hardware
from rlbake.schedulers import tractorun


@click.command("tractorun", cls=config.JobCommand)
@shared.flags
@shared.gpus
@click.option("--yt-path", metavar="PATH", help="tractorun's folder in Cypress.")
@click.option("--pool", metavar="NAME", help="The pool to run in.")
@click.option("--pool-tree", multiple=True, metavar="NAME", help="A pool tree that has the GPUs.")
@click.option("--cpus", type=click.IntRange(1), metavar="N", help="On each node. [8 for each GPU]")
@click.option("--memory", type=click.IntRange(1), metavar="GIB", help="On each node. [64 for each GPU]")
@click.option("--docker-auth", metavar="PATH", help="The Cypress node with the registry's credentials.")
def command(
    args: shared.SubmitArgs,
    gpus: int | None,
    yt_path: str | None,
    pool: str | None,
    pool_tree: tuple[str, ...],
    cpus: int | None,
    memory: int | None,
    docker_auth: str | None,
) -> int:
    """Launch with tractorun, and exit with its code. Build the image with --pip tractorun.

    \b
    Example:
      rlbake submit tractorun ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --pool my-pool -- my-job.sh
    """
    job = args.to_job(args.launchable(), gpus)
    args.check(job, Hardware(gpus or 0))
    options = tractorun.Options(yt_path, pool, pool_tree, cpus, memory, docker_auth)
    say("warning: YTsaurus keeps none of a job's files, so the job has to upload its own results.", "yellow")
    if not args.dry_run:
        return tractorun.launch(job, options)
    say(f"A real launch also puts {', '.join(job.secrets_with_a_token())} in the operation's vault.")
    click.echo(shlex.join(tractorun.command_line(job, options)))
    return 0

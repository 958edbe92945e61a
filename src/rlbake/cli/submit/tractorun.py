import click

from rlbake.cli import config
from rlbake.cli.submit import shared
from rlbake.console import say
from rlbake.instances import Hardware
from rlbake.schedulers.tractorun.plan import Options, TractorunPlan


@click.command("tractorun", cls=config.JobCommand)
@shared.flags(waits=True)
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
    """Launch with tractorun, and follow the log. Build the image with --pip tractorun.

    \b
    Example:
      rlbake submit tractorun ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --pool my-pool -- my-job.sh
    """
    job = args.to_job(args.launchable(), gpus)
    args.check(job, Hardware(gpus or 0))
    options = Options(yt_path, pool, pool_tree, cpus, memory, docker_auth)
    if not job.settings.checkpoint_uri:
        say("warning: YTsaurus keeps none of a job's files. Keep them with -e RLBOOT_CHECKPOINT_URI=s3://…", "yellow")
    return args.send(job, TractorunPlan(job, options), log_is_the_output=True)

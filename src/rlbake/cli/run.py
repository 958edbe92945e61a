import sys
from functools import partial
from pathlib import Path

import click

from rlbake import container_flags, daemon, view
from rlbake.cli import config, following, values
from rlbake.cluster import results, run, summary
from rlbake.cluster.plan import PLATFORMS, Request
from rlbake.console import err
from rlbake.errors import BadInputError
from rlbake.schedulers import local

_MAX_NODES = 64


@click.command("run", cls=config.JobCommand)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.argument("job", metavar="[-- CMD...]", nargs=-1)
@click.option("-n", "--nodes", type=click.IntRange(1, _MAX_NODES), default=1, metavar="N", help="How many containers.")
@click.option("--out", type=values.OUT, help="Where the report, logs and checkpoints go. [runs/DATE-TIME]")
@click.option(
    "--platform",
    type=click.Choice(list(PLATFORMS), case_sensitive=False),
    default="manual",
    help="Give the nodes their ranks and hosts as this platform does.",
)
@click.option("--rehearse/--no-rehearse", help="Run the job on CPUs.")
@click.option("--offline/--no-offline", help="Cut the nodes off from the internet.")
@values.RESTARTS
@click.option("-e", "--env", multiple=True, metavar="KEY[=VALUE]", help="Set a variable on every node.")
@click.option("-v", "--volume", type=values.VOLUME, multiple=True, help="Mount a host path on every node.")
@click.option("-d", "--detach", is_flag=True, help="Return at once, with a handle for `status`, `logs` and `stop`.")
@click.option("--json", "as_json", is_flag=True, help="With --detach, print the handle as JSON.")
@following.quiet_flag
@following.verbose_flag
def command(
    image: str,
    job: tuple[str, ...],
    nodes: int,
    out: Path | None,
    platform: str,
    rehearse: bool,
    offline: bool,
    restarts: int | None,
    env: tuple[str, ...],
    volume: tuple[container_flags.Volume, ...],
    detach: bool,
    as_json: bool,
    quiet: bool,
    verbose: bool,
) -> int:
    """Run a job on a cluster of local containers, and exit with the job's code.

    IMAGE is a target's name or an image reference, by default the tag or target in rlbake.toml. On a terminal,
    a live view shows how the job is doing, and the nodes' output goes to logs/ in --out.

    \b
    Example:
      rlbake run cuda --nodes 2 --rehearse -- grpo.sh trainer.total_training_steps=3
    """
    if as_json and not detach:
        raise BadInputError("--json prints a detached job's handle.", "Add --detach, or read report.json in --out.")
    detail = following.detail(quiet=quiet, verbose=verbose)
    variables = container_flags.environment(env) | values.restarts_as_a_variable(restarts)
    client = daemon.connect(connections=nodes + 4)
    image = config.runnable(client, image)
    with results.locked(out) as folder:
        request = Request(image, job, folder, nodes, platform, rehearse, offline, variables, volume, quiet=detach)
        if detach:
            results.prepare(folder)  # so that an earlier run's logs are never taken for this one's
            handle = local.detach(folder, partial(run.run, client, request))
            following.started(handle, folder.name, str(handle), as_json=as_json)
            return 0
        if shown := view.choose(detail, sys.stdout):
            shown.catch_up()
        exit_code = run.run(client, request, shown)
        if shown:
            shown.conclude(exit_code, f"in {folder / 'logs'}/")
        err.print(summary.summarise(folder, exit_code))
    return exit_code

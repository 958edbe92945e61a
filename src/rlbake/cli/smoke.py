from pathlib import Path

import click

from rlbake import daemon, smoke
from rlbake.cli import config, values
from rlbake.errors import BadInputError
from rlboot.specs.smoke import SIMULATED_GPUS, TIERS


@click.command("smoke", cls=config.Command)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.option(
    "--tier",
    type=click.Choice(list(TIERS), case_sensitive=False),
    default="static",
    show_default=True,
    help="What to test, as listed above.",
)
@click.option(
    "--gpu-type",
    type=click.Choice(SIMULATED_GPUS, case_sensitive=False),
    help="The GPU that the sim tier simulates. [l40s]",
)
@click.option("--out", type=values.OUT, help="Keep the logs here. Otherwise only a failure's are kept.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(image: str | None, tier: str, gpu_type: str | None, out: Path | None, as_json: bool) -> int:
    """Test an image before you pay for a cluster. Exits 1 if a check fails.

    IMAGE is a target's name or an image reference, by default the one that `rlbake build` makes.

    \b
    static  imports, versions, kernels' architectures, the compiler, shared libraries
    cpu     a rehearsal on two nodes, which has to learn
    sim     the real engine and trainer, on a simulated GPU; proves no kernel, speed or NCCL
    gpu     kernels, all-reduce, the engine and two real steps; fails without a GPU

    \b
    Example:
      rlbake smoke cuda --tier cpu
    """
    if gpu_type and tier != "sim" and not config.is_from_file("gpu_type"):
        raise BadInputError(f"--gpu-type chooses a simulated GPU, and the {tier} tier has none.", "Pass --tier sim.")
    client = daemon.connect()
    results = smoke.run_tier(client, config.runnable(client, image), tier, out, gpu_type)
    click.echo(results.as_json() if as_json else results.as_text())
    return int(not results.passed)

from pathlib import Path

import click

from rlbake import daemon, smoke
from rlbake.cli import config, values
from rlboot.specs.smoke import TIERS


@click.command("smoke", cls=config.Command)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.option(
    "--tier",
    type=click.Choice(list(TIERS), case_sensitive=False),
    default="static",
    show_default=True,
    help="What to test, as listed above.",
)
@click.option("--out", type=values.OUT, help="Keep the logs here. Otherwise only a failure's are kept.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(image: str | None, tier: str, out: Path | None, as_json: bool) -> int:
    """Test an image before you pay for a cluster. Exits 1 if a check fails.

    IMAGE is a target's name or an image reference, by default the one that `rlbake build` makes.

    \b
    static  imports, versions, kernels' architectures, the compiler, shared libraries
    cpu     a rehearsal on two nodes, which has to learn
    gpu     kernels, all-reduce, the engine and two real steps; fails without a GPU

    \b
    Example:
      rlbake smoke cuda --tier cpu
    """
    client = daemon.connect()
    results = smoke.run_tier(client, config.runnable(client, image), tier, out)
    click.echo(results.as_json() if as_json else results.as_text())
    return int(not results.passed)

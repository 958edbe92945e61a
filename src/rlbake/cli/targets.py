import json

import click
from rich.text import Text

from rlbake.console import out
from rlbake.image import locks, targets


@click.command("targets")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def command(as_json: bool) -> None:
    """List the targets, and how far each has been verified.

    \b
    Example:
      rlbake targets --json
    """
    known = [(target, locks.headline_versions(target)) for target in targets.all_targets()]
    if as_json:
        fields = {"name", "aliases", "description", "hardware", "base", "verified"}
        click.echo(json.dumps([{**t.model_dump(include=fields), "versions": pins} for t, pins in known], indent=2))
        return
    for target, versions in known:
        aliases = f" (or {', '.join(target.aliases)})" if target.aliases else ""
        out.print(Text.assemble((target.name, "bold"), f"{aliases}: {target.description}"))
        out.print(f"  hardware  {target.hardware}")
        out.print(f"  versions  {', '.join(f'{name} {version}' for name, version in versions.items())}")
        out.print(f"  verified  {targets.VERIFIED[target.verified]}")

import time

import click
from rich.filesize import decimal

from rlbake.console import duration, say
from rlbake.image import build, reference, render, targets
from rlbake.image.extras import Extras


@click.command("build")
@click.argument("name", metavar="[TARGET]", default="cuda")
@click.option("-t", "--tag", "tags", multiple=True, metavar="NAME", help="Use this name, not rlbake-TARGET:latest.")
@click.option("--src", metavar="DIR", help="Copy this folder to /opt/ml/code.")
@click.option("--pip", multiple=True, metavar="REQ", help="Install this package too. Repeat it for more.")
@click.option("--dry-run", is_flag=True, help="Print the Dockerfile, and build nothing.")
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@click.option("--verbose", is_flag=True, help="Show all of each step's output.")
def command(
    name: str,
    tags: tuple[str, ...],
    src: str | None,
    pip: tuple[str, ...],
    dry_run: bool,
    no_cache: bool,
    verbose: bool,
) -> None:
    """Build a target's image (cuda by default), and print its name.

    \b
    Example:
      rlbake build h100 --src . --pip math-verify --tag my-grpo:v1
    """
    target = targets.find(name)
    extras = Extras.checked(pip, src)
    checked_tags = [reference.checked_name(tag) for tag in tags]
    if dry_run:
        click.echo(render.dockerfile(target, extras), nl=False)
        return
    started = time.monotonic()
    built = build.build(target, extras, checked_tags, use_cache=not no_cache, verbose=verbose)
    say(f"Built {' and '.join(built.tags)} ({decimal(built.size)}) in {duration(time.monotonic() - started)}.", "green")
    click.echo(built.tags[0])

import click

from rlbake.console import say
from rlbake.image import locks, targets


@click.command("lock")
@click.argument("name", metavar="TARGET")
@click.option("--upgrade", is_flag=True, help="Use the newest compatible versions, not those already locked.")
def command(name: str, upgrade: bool) -> None:
    """Resolve a target's image.toml into its hashed locks.

    \b
    Example:
      rlbake lock cuda --upgrade
    """
    from rlbake.image import resolve  # it imports rattler, which is slow

    for path, pins in resolve.resolve(targets.find(name), upgrade=upgrade).items():
        locks.write(path, pins)
        say(f"{path}: {len(pins)} pinned")

import click

from rlbake.console import say
from rlbake.image import locks, resolve, targets


@click.command("lock")
@click.argument("name", metavar="TARGET")
@click.option("--upgrade", is_flag=True, help="Take the newest versions that fit, not those already locked.")
def command(name: str, upgrade: bool) -> None:
    """Resolve a target's image.toml into its hashed locks.

    \b
    Example:
      rlbake lock cuda --upgrade
    """
    target = targets.find(name)
    for lock, pins in resolve.resolve(target, upgrade=upgrade).items():
        locks.write(target, lock, pins)
        say(f"{target.lock_path(lock)}: {len(pins)} pinned")

import click

from rlbake.cli import config, values
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import locks, targets
from rlbake.image import stack as stacks
from rlbake.image.extras.packages import Wheel
from rlbake.image.stack.project import StackFile
from rlbake.paths import ROOT


@click.command("lock")
@click.argument("name", metavar="[TARGET]", required=False)
@click.option("--stack", type=values.STACK, help="Lock this requirements.txt or pyproject.toml, not a target.")
@click.option("--flash-attn", type=values.WHEEL, help="With --stack: the wheel that `build` will be given.")
@click.option("--upgrade", is_flag=True, help="Use the newest compatible versions, not those already locked.")
def command(name: str | None, stack: StackFile | None, flash_attn: Wheel | None, upgrade: bool) -> None:
    """Resolve a target's image.toml, or your own stack, into hashed locks.

    With neither, it locks the stack that rlbake.toml names.

    \b
    Example:
      rlbake lock cuda --upgrade
      rlbake lock --stack requirements.txt
    """
    if not (name or stack):
        built = config.of_build()
        stack, flash_attn = built.get("stack"), flash_attn or built.get("flash_attn")
    if bool(name) == bool(stack):
        raise BadInputError("`lock` takes either a target or a stack.", "Name a target, or give --stack FILE.")
    if stack:
        stacks.refresh(stack, flash_attn, upgrade=upgrade)
        return
    from rlbake.image import resolve  # it imports rattler, which is slow

    for path, pins in resolve.resolve(targets.find(str(name)), upgrade=upgrade).items():
        locks.write(ROOT / path, pins)
        say(f"{path}: {len(pins)} pinned")

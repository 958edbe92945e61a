import click

from rlbake import jinja
from rlbake.cli import config, values
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import targets


@click.command("init")
@click.argument("target", type=values.TARGET, default=targets.DEFAULT)
def command(target: targets.Target) -> None:
    """Write an rlbake.toml here, with the usual settings to fill in.

    \b
    Example:
      rlbake init mi300
    """
    text = jinja.render("rlbake.toml.j2", target=target, targets=targets.all_targets())
    try:
        with config.FILE.open("x") as file:
            file.write(text)
    except FileExistsError:
        raise BadInputError(f"{config.FILE} already exists.", "Edit it, or delete it to start again.") from None
    say(f"Wrote {config.FILE}. Edit it, then run `rlbake build`.")

import os
from pathlib import Path

import click

from rlbake import jinja
from rlbake.cli import config, values
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import targets
from rlbake.image.stack import finding


@click.command("init")
@click.argument("target", type=values.TARGET, required=False)
def command(target: targets.Target | None) -> None:
    """Write an rlbake.toml here, with the usual settings to fill in.

    With no target, it names the project's own stack if there is one here, and else cuda.

    \b
    Example:
      rlbake init mi300
    """
    stack = None if target else finding.stack_in(Path())
    verl = None if target and target.trainer != "verl" else finding.own_verl(Path())
    verl_path = os.path.relpath(verl.path) if verl and verl.is_installable else None
    text = jinja.render(
        "rlbake.toml.j2",
        target=target or targets.find(targets.DEFAULT),
        targets=targets.all_targets(),
        stack=stack,
        verl=verl_path,
        has_code=bool(stack or verl),
    )
    try:
        with config.FILE.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise BadInputError(f"{config.FILE} already exists.", "Edit it, or delete it to start again.") from None
    if stack:
        say(f"Found the project's stack in {stack}.")
    if verl:
        say(f"Found the project's own verl in {os.path.relpath(verl.path / 'verl')}.")
    say(f"Wrote {config.FILE}. Edit it, then run `rlbake build`.")

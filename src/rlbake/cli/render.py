import difflib

import click

from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.image import render, targets


@click.command("render")
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a Dockerfile is out of date.")
def command(names: tuple[str, ...], check: bool) -> None:
    """Write images/TARGET/Dockerfile from the templates.

    \b
    Example:
      rlbake render --check
    """
    drift: list[str] = []
    for target in [targets.find(name) for name in names] or targets.all_targets():
        path, fresh = target.folder / "Dockerfile", render.dockerfile(target)
        if check:
            stored = path.read_text() if path.exists() else ""
            drift += difflib.unified_diff(stored.splitlines(), fresh.splitlines(), str(path), "rendered", lineterm="")
        else:
            path.write_text(fresh)
            say(f"Wrote {path}")
    if drift:
        raise RlbakeError("A Dockerfile does not match its template.", "Run `rlbake render`.", details="\n".join(drift))

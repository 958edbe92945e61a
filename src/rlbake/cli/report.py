import io
import sys
from pathlib import Path

import click

from rlbake.cli import values
from rlbake.console import out, say
from rlbake.paths import user_path
from rlbake.report import runs, terminal


@click.command("report")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=values.Parsed("dir", user_path, "dir"))
@click.option(
    "--html",
    type=values.Parsed("file", user_path, "file"),
    help="Write the report to this file instead, as one page that needs no network.",
)
def command(folders: tuple[Path, ...], html: Path | None) -> None:
    """Show how a run went: its verdict, curves, times, attempts and sampled answers. Several runs are compared.

    \b
    Example:
      rlbake report runs/demo
      rlbake report runs/a runs/b --html compare.html
    """
    found = runs.load(folders)
    if html:
        from rlbake.report import page  # so that no other command waits for pygal's import

        page.write(found, html)
        say(f"The report is in {html}")
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # an answer can hold characters that its encoding lacks
        for part in terminal.render(found):
            out.print(part)

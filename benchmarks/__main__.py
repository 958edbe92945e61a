import sys
from collections.abc import Callable, Iterator

import click

from benchmarks import builds, cluster, overhead, rehearsal, report, restart, scale, table
from benchmarks.table import Row
from rlbake.console import say
from rlbake.errors import RlbakeError, show

_NAMES = ("cluster", "scale", "overhead", "rebuild", "rehearsal", "restart", "report", "cold-build")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES, case_sensitive=False))
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True, help="Samples of each figure.")
@click.option(
    "--against", metavar="COMMIT|IMAGE:TAG", default="main", show_default=True, help="The rehearsal's baseline."
)
def main(names: tuple[str, ...], runs: int, against: str) -> None:
    """Measure rlbake beside the alternatives, and print medians and ratios. Leave the machine idle meanwhile.

    \b
    Example:
      make bench ARGS="cluster overhead --runs 5"
    """
    benchmarks: dict[str, Callable[[int], Iterator[Row]]] = {
        "cluster": cluster.measure,
        "scale": scale.measure,
        "overhead": overhead.measure,
        "rebuild": builds.rebuild,
        "rehearsal": lambda runs: rehearsal.measure(runs, against),
        "restart": restart.measure,
        "report": report.measure,
        "cold-build": builds.cold,
    }
    rows: list[Row] = []
    try:
        for name in names or _NAMES:
            say(f"Measuring {name}")
            for row in benchmarks[name](runs):
                rows.append(row)
                say("  ".join(filter(None, row.cells())), "dim")
    except RlbakeError as error:
        show(error)
        sys.exit(error.exit_code)
    finally:
        click.echo(table.markdown(rows), nl=False)


main(prog_name="python -m benchmarks")

import sys
from collections.abc import Callable, Iterator
from functools import partial

import click

from benchmarks import builds, cluster, overhead, pull, rehearsal, report, restart, scale, simulated, table
from benchmarks.table import Row
from rlbake.console import say
from rlbake.errors import RlbakeError, show

_BENCHMARKS: dict[str, Callable[[int], Iterator[Row]]] = {
    "cluster": cluster.measure,
    "scale": scale.measure,
    "overhead": overhead.measure,
    "rebuild": builds.rebuild,
    "rehearsal": rehearsal.measure,
    "small-model": rehearsal.small_model,
    "simulated": simulated.measure,
    "restart": restart.measure,
    "report": report.measure,
    "pull": pull.measure,
    "cold-build": builds.cold,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS), case_sensitive=False))
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True, help="Samples of each figure.")
@click.option("--against", metavar="COMMIT", help="The baseline of `rehearsal` and `rebuild`.")
def main(names: tuple[str, ...], runs: int, against: str | None) -> None:
    """Measure rlbake beside the alternatives, and print medians and ratios. Leave the machine idle meanwhile.

    \b
    Example:
      make bench ARGS="cluster overhead --runs 5"
    """
    benchmarks = _BENCHMARKS | {
        "rehearsal": partial(rehearsal.measure, commit=against),
        "rebuild": partial(builds.rebuild, commit=against),
    }
    rows: list[Row] = []
    try:
        for name in names or benchmarks:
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

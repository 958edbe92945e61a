import click

from rlbake.errors import BadInputError
from rlboot.explain.logfile import describe, explain_file
from rlboot.specs.verdict import UsageError


@click.command("explain")
@click.argument("log")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(log: str, as_json: bool) -> None:
    """Name the root cause of the failure in a log. LOG may be an archive, or - for standard input.

    \b
    Example:
      rlbake explain runs/demo/logs/node-0.log
    """
    try:
        click.echo(describe(explain_file(log), as_json=as_json))
    except UsageError as error:
        raise BadInputError(error.verdict.message, error.verdict.fix) from error

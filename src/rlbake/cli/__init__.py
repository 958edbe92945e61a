"""The `rlbake` command: one module for each subcommand, and the one place where errors are caught."""

import io
import signal
import sys
import traceback
from dataclasses import dataclass
from typing import NoReturn

import click
from docker.errors import APIError, DockerException
from requests import RequestException

from rlbake.cli import (
    adopt,
    build,
    check,
    completion,
    doctor,
    explain,
    fetch,
    init,
    jobs,
    lock,
    logs,
    push,
    render,
    report,
    run,
    smoke,
    status,
    stop,
    submit,
    targets,
)
from rlbake.cli.config import HELP as CONFIG_HELP
from rlbake.console import err, say
from rlbake.errors import BadInputError, RlbakeError, show

_FOR_IMAGES = (adopt, build, completion, doctor, init, lock, push, render, smoke, targets)
_FOR_JOBS = (check, explain, fetch, jobs, logs, report, run, status, stop, submit)


@dataclass
class _Debug:
    traceback: bool = False


def _set_traceback(ctx: click.Context, _option: click.Parameter, value: bool) -> None:
    ctx.ensure_object(_Debug).traceback = value


@click.group(
    commands=[module.command for module in (*_FOR_IMAGES, *_FOR_JOBS)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="rlbake")
@click.option("-c", "--config", metavar="FILE", help=CONFIG_HELP)
@click.option(
    "--traceback",
    is_flag=True,
    envvar="RLBAKE_TRACEBACK",
    expose_value=False,
    callback=_set_traceback,
    help="Print the traceback of any error. RLBAKE_TRACEBACK=1 does the same.",
)
def cli(config: str | None) -> None:
    """Build container images for RL post-training, and run them as clusters.

    \b
    Example:
      rlbake build cuda
      rlbake run cuda --nodes 2 --rehearse -- grpo.sh
    """


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files and children are cleaned up
    debug = _Debug()
    try:
        sys.exit(cli.main(prog_name="rlbake", standalone_mode=False, obj=debug))
    except Exception as error:
        if debug.traceback:
            err.print(traceback.format_exc().rstrip())
        sys.exit(_report(error, debug))


def _report(error: Exception, debug: _Debug) -> int:
    """Print the error, and return its exit code."""
    if isinstance(error, click.UsageError):
        error.show(usage := io.StringIO())
        err.print(usage.getvalue(), end="")
        return BadInputError.exit_code
    if isinstance(error, click.Abort):
        say("Interrupted.")
        return 128 + signal.SIGINT
    if isinstance(error, DockerException | RequestException):
        reason = error.explanation if isinstance(error, APIError) else error
        error = RlbakeError(f"Docker failed: {reason}", "`rlbake doctor` checks the usual causes.")
    elif isinstance(error, OSError):
        error = RlbakeError(f"{error}.", "Check that path's permissions and free space.")
    if isinstance(error, RlbakeError):
        show(error)
        return error.exit_code
    # Its text is left out, since it may hold a secret.
    advice = "its traceback is above" if debug.traceback else "run `rlbake --traceback COMMAND` to see the traceback"
    say(f"An unexpected {type(error).__name__} occurred: {advice}.", "red")
    return RlbakeError.exit_code

"""The `rlbake` command: one module for each subcommand, and the one place where errors are caught."""

import signal
import sys
from typing import NoReturn

import click
from docker.errors import APIError, DockerException
from requests import RequestException

from rlbake.cli.config import HELP as CONFIG_HELP
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError, show
from rlboot.util.plugins import offered_as


@click.group(
    commands=[*offered_as("command", __name__).values()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="rlbake")
@click.option("-c", "--config", metavar="FILE", help=CONFIG_HELP)
def cli(config: str | None) -> None:
    """Build container images for RL post-training, and run them as clusters.

    \b
    Example:
      rlbake build cuda
      rlbake run cuda --nodes 2 --rehearse -- grpo.sh
    """


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files and children are cleaned up
    try:
        sys.exit(cli.main(prog_name="rlbake", standalone_mode=False))
    except click.UsageError as error:
        error.show()
        sys.exit(BadInputError.exit_code)
    except click.Abort:
        say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
    except RlbakeError as error:
        _fail(error)
    except (DockerException, RequestException) as error:
        reason = error.explanation if isinstance(error, APIError) else error
        _fail(RlbakeError(f"Docker failed: {reason}", "`rlbake doctor` checks the usual causes."))
    except OSError as error:
        _fail(RlbakeError(f"{error}.", "Check that path's permissions and free space."))


def _fail(error: RlbakeError) -> NoReturn:
    show(error)
    sys.exit(error.exit_code)

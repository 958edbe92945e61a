import click
from rich.text import Text

from rlbake import doctor
from rlbake.console import out

_STYLES = {"ok": "green", "note": "yellow", "missing": "bold red"}


@click.command("doctor")
def command() -> int:
    """Check that this machine can build and run images. Exits 1 if it cannot build.

    \b
    Example:
      rlbake doctor
    """
    findings = list(doctor.examine())
    for finding in findings:
        out.print(
            Text.assemble((f"{finding.status:<9}", _STYLES[finding.status]), f"{finding.subject:<10}{finding.detail}")
        )
    return int(any(finding.status == "missing" for finding in findings))

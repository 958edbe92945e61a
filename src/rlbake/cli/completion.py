import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def command(shell: str) -> None:
    """Print the script that makes Tab complete commands, flags, targets and instance types.

    \b
    Example:
      eval "$(rlbake completion bash)"
    """
    if script := get_completion_class(shell):
        click.echo(script(click.get_current_context().find_root().command, {}, "rlbake", "_RLBAKE_COMPLETE").source())

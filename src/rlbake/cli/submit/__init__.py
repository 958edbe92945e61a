import click

from rlboot.util.plugins import offered_as


@click.group("submit", commands=[*offered_as("command", __name__).values()])
def command() -> None:
    """Run a pushed image as a training job on a platform.

    \b
    Example:
      rlbake submit kubernetes ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --results my-claim -- grpo.sh
    """

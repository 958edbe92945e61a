import click

from rlbake.cli.submit import kubernetes, sagemaker, slurm, tractorun


@click.group("submit", commands=[kubernetes.command, sagemaker.command, slurm.command, tractorun.command])
def command() -> None:
    """Run a pushed image as a training job on a platform.

    \b
    Example:
      rlbake submit kubernetes ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --results my-claim -- grpo.sh
    """

import os
import re
from pathlib import Path

import click

from rlbake.cli import config, values
from rlbake.cli.submit import shared
from rlbake.console import say
from rlbake.container_flags import Volume
from rlbake.instances import Hardware
from rlbake.paths import user_path
from rlbake.schedulers.image import STOP_TIMEOUT, Launchable
from rlbake.schedulers.slurm import script
from rlbake.schedulers.slurm.job import SlurmPlan

# sbatch exports the shell's whole environment, so the check has to see these too.
_READ_BY_A_JOB = re.compile(r"WANDB_\w+|MODEL|DATA|CRITIC|CHECKPOINTS|SHARDING")


@click.command("slurm", cls=config.JobCommand)
@shared.flags(waits=False)
@shared.gpus
@shared.gpu_vendor
@click.option(
    "--runtime",
    type=click.Choice(script.RUNTIMES, case_sensitive=False),
    help="What starts the image. [pyxis; apptainer for a .sif]",
)
@click.option("--out", type=values.OUT, help="Where the log and results go, on a shared disk. [runs/NAME]")
@click.option("-v", "--volume", type=values.REMOTE_VOLUME, multiple=True, help="Mount a shared path on every node.")
@click.option("--partition", metavar="NAME", help="The partition to run in.")
@click.option("--account", metavar="NAME", help="The account to charge.")
@click.option("--sbatch", multiple=True, metavar="OPTION", help="Any other option, as in --sbatch=--qos=high.")
def command(
    args: shared.SubmitArgs,
    gpus: int | None,
    gpu_vendor: str | None,
    runtime: str | None,
    out: Path | None,
    volume: tuple[Volume, ...],
    partition: str | None,
    account: str | None,
    sbatch: tuple[str, ...],
) -> int:
    """Submit with sbatch, for Pyxis or Apptainer. IMAGE may also be a .sqsh or .sif file.

    \b
    Example:
      rlbake submit slurm ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --partition gpu -- grpo.sh
    """
    is_file = args.image.endswith(script.IMAGE_FILES)
    image = Launchable(str(user_path(args.image).absolute())) if is_file else args.launchable()
    job = args.to_job(image.for_vendor(gpu_vendor), gpus)
    exported = {name: value for name, value in os.environ.items() if _READ_BY_A_JOB.fullmatch(name)}
    args.check(job, Hardware(gpus or 0), exported, [mount.destination for mount in volume])
    named = [f"--{flag}={value}" for flag, value in (("partition", partition), ("account", account)) if value]
    runtime = script.runtime_for(args.image, None if is_file and config.is_from_file("runtime") else runtime)
    out = out or Path("runs", job.name).absolute()
    options = script.Options(out, runtime, volume, [*named, *sbatch], os.environ.get(STOP_TIMEOUT))
    for warning in script.warnings(job, options):
        say(f"warning: {warning}", "yellow")
    return args.send(job, SlurmPlan(job, options))

import click

from rlbake import check, container_flags, daemon
from rlbake.cli import config, values
from rlbake.errors import BadInputError
from rlbake.instances import GPU_TYPES, Hardware
from rlboot.platforms.base import MOST_NODES
from rlboot.specs.check import describe, exit_code


@click.command("check", cls=config.JobCommand)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.argument("job", metavar="-- CMD...", nargs=-1)
@click.option("-n", "--nodes", type=click.IntRange(1, MOST_NODES), default=1, metavar="N", help="How many nodes.")
@click.option("--gpus", type=click.IntRange(1, 64), metavar="G", help="How many GPUs on each node.")
@click.option("--gpu-type", type=click.Choice(list(GPU_TYPES), case_sensitive=False), help="To check GPU memory too.")
@click.option("--instance", type=values.INSTANCE, help="Instead of --gpus and --gpu-type, as in ml.p5.48xlarge.")
@click.option("-e", "--env", multiple=True, metavar="KEY[=VALUE]", help="A variable that the job will have.")
@click.option("-v", "--volume", type=values.VOLUME, multiple=True, help="A host path. The job gets a copy.")
@click.option("--strict", is_flag=True, help="Also exit 65 if the job was not checked.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    image: str,
    job: tuple[str, ...],
    nodes: int,
    gpus: int | None,
    gpu_type: str | None,
    instance: Hardware | None,
    env: tuple[str, ...],
    volume: tuple[container_flags.Volume, ...],
    strict: bool,
    as_json: bool,
) -> int:
    """Say whether a job can work on a cluster of that size, with no GPU. Exits 65 if it cannot.

    CMD is the trainer, a recipe or a script of your own. It runs with no network, and its trainers do not train.

    \b
    Example:
      rlbake check cuda --nodes 4 --instance ml.g6e.48xlarge -- bash my_script.sh
    """
    variables, hardware = container_flags.environment(env), _hardware(gpus, gpu_type, instance)
    if not (job or variables.get("TRAIN_SCRIPT")):
        raise BadInputError("There is no job to check.", "Put its command last, as in `-- grpo.sh`.")
    client = daemon.connect()
    name = config.runnable(client, image)
    result = check.run(client, check.Request(name, job, nodes, hardware, variables, volume))
    click.echo(describe(result, as_json=as_json, is_strict=strict))
    return exit_code(result, is_strict=strict)


def _hardware(gpus: int | None, gpu_type: str | None, instance: Hardware | None) -> Hardware:
    """A flag wins over rlbake.toml."""
    if instance and not config.is_from_file("instance"):
        gpus = None if config.is_from_file("gpus") else gpus
        gpu_type = None if config.is_from_file("gpu_type") else gpu_type
        if gpu_type and GPU_TYPES[gpu_type] != instance.mebibytes:
            raise BadInputError(f"--gpu-type is {gpu_type}, but that --instance has another.", "Pass only one of them.")
    elif gpus and not config.is_from_file("gpus"):
        instance = None
    hardware = instance or Hardware(gpus or 0)
    if not hardware.gpus:
        raise BadInputError("The number of GPUs per node is not set.", "Pass --gpus or --instance.")
    if gpus not in (None, hardware.gpus):
        raise BadInputError(f"--gpus is {gpus}, but that --instance has {hardware.gpus}.", "Pass only one of them.")
    return Hardware(hardware.gpus, GPU_TYPES[gpu_type]) if gpu_type else hardware

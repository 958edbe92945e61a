from dataclasses import replace

import click

from rlbake import instances
from rlbake.cli import config, values
from rlbake.cli.submit import shared
from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.registry import ecr
from rlbake.registry.names import Name
from rlbake.schedulers.sagemaker import request
from rlbake.schedulers.sagemaker.job import SageMakerPlan

_PLACEHOLDERS = {
    "--instance": "ml.p5.48xlarge",
    "--role": "arn:aws:iam::000000000000:role/YOUR-ROLE",
    "--output": "s3://YOUR-BUCKET/rlbake",
}


@click.command("sagemaker", cls=config.JobCommand)
@shared.flags(waits=True)
@click.option("--instance", metavar="TYPE", help="As in ml.p5.48xlarge.")
@click.option("--role", metavar="ARN", help="The job's execution role.")
@click.option("--output", metavar="S3", help="Results go under this, in a folder of the job's name.")
@click.option("--region", metavar="REGION", help="Where to run. [the image's, else the AWS profile's]")
@click.option(
    "--channel", type=values.PAIR, multiple=True, help="As in data=s3://bucket/gsm8k, or model=fsx://ID/PATH."
)
@click.option(
    "--input-mode",
    type=click.Choice(["File", "FastFile"], case_sensitive=False),
    default="File",
    help="Whether S3 channels are copied first, or streamed. [File]",
)
@click.option("--checkpoints", metavar="S3", help="Where to save, and to resume from. [OUTPUT/NAME/checkpoints]")
@click.option(
    "--disk",
    type=click.IntRange(1),
    default=200,
    metavar="GB",
    show_default=True,
    help="On each node. Instances with NVMe disks ignore it.",
)
@click.option("--spot/--no-spot", help="Use spot instances.")
@click.option("--subnet", multiple=True, metavar="ID", help="Run in this subnet of your VPC.")
@click.option(
    "--security-group", multiple=True, metavar="ID", help="With --subnet. It must let nodes reach each other."
)
@click.option("--tag", type=values.PAIR, multiple=True, help="A tag for the job, as in team=research.")
@click.option("--training-plan", metavar="ARN", help="Run on this reserved capacity.")
@click.option(
    "--compress/--no-compress", default=True, help="Pack the model as model.tar.gz, on billed time. [compress]"
)
def command(
    args: shared.SubmitArgs,
    instance: str | None,
    role: str | None,
    output: str | None,
    region: str | None,
    channel: tuple[tuple[str, str], ...],
    input_mode: str,
    checkpoints: str | None,
    disk: int,
    spot: bool,
    subnet: tuple[str, ...],
    security_group: tuple[str, ...],
    tag: tuple[tuple[str, str], ...],
    training_plan: str | None,
    compress: bool,
) -> int:
    """Create a SageMaker training job, and follow its logs until it ends.

    \b
    Example:
      rlbake push cuda --region us-west-2
      rlbake submit sagemaker cuda --nodes 2 --instance ml.p5.48xlarge --role ARN --output s3://bucket/runs -- grpo.sh
    """
    given_instance = instance
    instance, role, output = _required(args.dry_run, instance, role, output)
    image = args.launchable(suits=lambda name: ecr.is_in(name.host, region))
    host = Name.parse(image.reference).host
    if not (args.dry_run or ecr.is_in(host, region)):
        fix = f"Run `rlbake push{f' --region {region}' if region else ''}`, and submit what it prints."
        raise BadInputError(
            f"SageMaker pulls only from ECR in the job's region, and {image.reference} is not there.", fix
        )
    job, instance = args.to_job(image, gpus=0), "ml." + instance.lower().removeprefix("ml.")
    options = request.Options(
        instance, role, output, dict(channel), input_mode, checkpoints, disk, spot, subnet, security_group
    )
    options = replace(options, tags=dict(tag), training_plan=training_plan, compresses=compress)
    plan = SageMakerPlan(job, request.create_training_job(job, options), region or ecr.region_of(host))
    channels = {
        f"SM_CHANNEL_{name.upper().replace('-', '_')}": f"/opt/ml/input/data/{name}" for name, _source in channel
    }
    if given_instance and args.checks_first and not (args.rehearse or instances.lookup(instance)) and image.vendor:
        say(f"not checked: rlbake does not know the GPUs of {instance}. Use `rlbake check --gpus`.")
    args.check(job, instances.lookup(instance) if given_instance else None, channels)
    for warning in request.warnings(job, options):
        say(f"warning: {warning}", "yellow")
    return args.send(job, plan, log_is_the_output=True)


def _required(dry_run: bool, *given: str | None) -> list[str]:
    stated = {flag: (value or "").strip() for flag, value in zip(_PLACEHOLDERS, given, strict=True)}
    if missing := [flag for flag, value in stated.items() if not value]:
        if not dry_run:
            raise BadInputError(f"SageMaker needs {', '.join(missing)}.", "They can also go in rlbake.toml.")
        say(f"The dry run uses placeholders for {', '.join(missing)}.")
    return [value or _PLACEHOLDERS[flag] for flag, value in stated.items()]

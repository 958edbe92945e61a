"""The CreateTrainingJob request. Nothing here reaches AWS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlbake.errors import BadInputError
from rlbake.schedulers.image import STOP_TIMEOUT
from rlbake.schedulers.job import RLBOOT, JobSpec, without_empty
from rlboot import trainers
from rlboot.platforms.sagemaker import hyperparameters
from rlboot.specs.folders import CHECKPOINTS
from rlboot.specs.image import Image
from rlboot.specs.settings import SHUTDOWN_SECONDS

_MAX_ARGUMENTS, _MAX_ARGUMENT_LENGTH = 100, 256
_MAX_PIECES = 100
_MAX_RETRIES = 30
_GRACE_SECONDS = 120  # between SIGTERM and SIGKILL; no request can change it
_HAS_GPUS = re.compile(r"ml\.[gp]\d")
_HAS_EFA = re.compile(r"ml\.(p[4-9].*|g[5-9]e?\.(8|12|16|24|48)xlarge)")
_FILE_SYSTEMS = {"efs": "EFS", "fsx": "FSxLustre"}


@dataclass(frozen=True)
class Options:
    instance: str
    role: str
    output: str
    channels: Mapping[str, str] = field(default_factory=dict)
    input_mode: str = "File"
    checkpoints: str | None = None
    disk_gb: int = 200
    spot: bool = False
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    training_plan: str | None = None
    compresses: bool = True


def create_training_job(job: JobSpec, options: Options) -> dict[str, Any]:
    _validate(job, options)
    metrics = trainers.of(Image(trainer=job.image.trainer)).metrics
    arguments, packed = _command(job.command)
    algorithm = {
        "TrainingImage": job.image.reference,
        "TrainingInputMode": options.input_mode,
        "ContainerEntrypoint": [RLBOOT] if arguments else None,
        "ContainerArguments": arguments,
        "MetricDefinitions": [{"Name": name, "Regex": pattern} for name, pattern in metrics.items()],
    }
    # A spot job may wait for capacity for as long as its time limit.
    limits = {"MaxRuntimeInSeconds": job.seconds, "MaxWaitTimeInSeconds": 2 * job.seconds * options.spot}
    network = {"Subnets": list(options.subnets), "SecurityGroupIds": list(options.security_groups)}
    request = {
        "TrainingJobName": job.name,
        "AlgorithmSpecification": without_empty(algorithm),
        "RoleArn": options.role,
        "ResourceConfig": {
            "InstanceType": options.instance,
            "InstanceCount": job.nodes,
            "VolumeSizeInGB": options.disk_gb,
            **without_empty({"TrainingPlanArn": options.training_plan}),
        },
        "InputDataConfig": [_channel(name, source) for name, source in options.channels.items()],
        "OutputDataConfig": {
            "S3OutputPath": options.output,
            **({} if options.compresses else {"CompressionType": "NONE"}),
        },
        # Always set, since checkpoints are otherwise deleted with the instances.
        "CheckpointConfig": {"S3Uri": checkpoints_of(job, options), "LocalPath": str(CHECKPOINTS)},
        "StoppingCondition": without_empty(limits),
        "EnableManagedSpotTraining": options.spot,
        "RetryStrategy": without_empty({"MaximumRetryAttempts": min(job.settings.restarts, _MAX_RETRIES)}),
        "VpcConfig": without_empty(network),
        "HyperParameters": packed,
        "Environment": {**job.env, **job.secrets},
        "Tags": [{"Key": key, "Value": value} for key, value in options.tags.items()],
    }
    return without_empty(request)


def with_its_time_limit(job: JobSpec, request: dict[str, Any]) -> dict[str, Any]:
    """For a job that needs more notice than SageMaker gives. It comes after any patch, which may change the limit."""
    needs_more = job.grace_seconds() > _GRACE_SECONDS or job.image.trainer == "trl"  # which has to finish its step
    if not (needs_more and (limit := request.get("StoppingCondition", {}).get("MaxRuntimeInSeconds"))):
        return request
    return {**request, "Environment": {"RLBOOT_TIME_LIMIT": str(limit), **request.get("Environment", {})}}


def checkpoints_of(job: JobSpec, options: Options) -> str:
    return options.checkpoints or f"{options.output.rstrip('/')}/{job.name}/checkpoints"


def warnings(job: JobSpec, options: Options) -> Iterator[str]:
    if job.nodes > 1 and job.image.vendor and _HAS_EFA.fullmatch(options.instance) and not job.image.has_efa:
        state = "the image has no EFA" if job.image.has_efa is False else "the image is not known to have EFA"
        yield f"{options.instance} has EFA, but {state}. Without it NCCL uses TCP between nodes: build with --efa."
    if job.image.vendor and not _HAS_GPUS.match(options.instance) and "RLBOOT_REHEARSE" not in job.env:
        yield f"{options.instance} has no GPU, so a trainer will be refused there. --rehearse runs it on CPUs."
    if job.grace_seconds() > _GRACE_SECONDS:
        yield (
            f"SageMaker kills a job {_GRACE_SECONDS} s after SIGTERM, so the job may not get its whole {STOP_TIMEOUT}."
            f" Set it to {_GRACE_SECONDS - SHUTDOWN_SECONDS} or less."
        )
    if job.secrets:
        yield f"anyone who can describe this job can read {', '.join(job.secrets)}: SageMaker shows all variables."


def _command(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command as ContainerArguments if the API accepts it unchanged, and otherwise packed into hyperparameters."""
    plain = re.compile(rf"[!-~]([ -~]{{0,{_MAX_ARGUMENT_LENGTH - 2}}}[!-~])?")
    if len(words) <= _MAX_ARGUMENTS and all(map(plain.fullmatch, words)):
        return list(words), {}
    if len(packed := hyperparameters.packed(words)) > _MAX_PIECES:
        cause = f"The command is over SageMaker's limit of {_MAX_PIECES * hyperparameters.LONGEST_VALUE} characters."
        raise BadInputError(cause, "Put it in a script, and bake that in with --src.")
    return [], packed


def _channel(name: str, source: str) -> dict[str, Any]:
    kind, _, place = source.partition("://")
    if kind == "s3":
        s3 = {"S3DataType": "S3Prefix", "S3Uri": source, "S3DataDistributionType": "FullyReplicated"}
        return {"ChannelName": name, "DataSource": {"S3DataSource": s3}}
    if kind not in _FILE_SYSTEMS:
        raise BadInputError(f"The channel {name} is {source[:80]!r}.", "Give s3://…, efs://ID/PATH or fsx://ID/PATH.")
    system, _, path = place.partition("/")
    about = {"FileSystemId": system, "FileSystemType": _FILE_SYSTEMS[kind], "DirectoryPath": f"/{path}"}
    mount = {"FileSystemDataSource": {**about, "FileSystemAccessMode": "rw"}}
    return {"ChannelName": name, "DataSource": mount, "InputMode": "File"}


def _validate(job: JobSpec, options: Options) -> None:
    if job.image.vendor == "amd":
        raise BadInputError("The image is for AMD GPUs, and SageMaker has none.", "Use the cuda target.")
    if options.spot and options.training_plan:
        raise BadInputError("A training plan is reserved capacity, and --spot is not.", "Pass only one of them.")
    needs_vpc = any(source.startswith(tuple(_FILE_SYSTEMS)) for source in options.channels.values())
    if bool(options.subnets) != bool(options.security_groups) or (needs_vpc and not options.subnets):
        raise BadInputError(
            "A VPC needs both --subnet and --security-group, and an EFS or FSx channel needs a VPC.",
            "Give both. The security group must allow all inbound and outbound traffic within itself.",
        )

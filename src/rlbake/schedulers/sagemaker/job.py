"""Send a training job, and follow it."""

import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlbake import aws
from rlbake.cluster import files
from rlbake.errors import RlbakeError
from rlbake.schedulers.base import Advance, Document, Handle, Scheduler, State, Status, UnknownJobError
from rlbake.schedulers.job import JobSpec
from rlbake.schedulers.sagemaker import limits
from rlbake.schedulers.sagemaker.logs import Logs
from rlbake.schedulers.sagemaker.request import with_its_time_limit
from rlboot.specs.verdict import Outcome
from rlboot.util.redaction import is_secret, redacted_data

_WAITING = ("Pending", "Starting", "LaunchingMLInstances", "PreparingTrainingStack", "Interrupted", "Restarting")
_DOWNLOADING = ("Downloading", "DownloadingTrainingImage")
# What SageMaker leaves under a job's output/, packed or loose, and where each goes in a local folder.
_PLACES = {"model": "model", "output": "", "data": ""}
_MARKER = re.compile(r"\.sagemaker-upload(ing|ed)$")


@dataclass(frozen=True)
class SageMakerPlan:
    job: JobSpec
    document: Document
    region: str | None

    def text(self, document: Document) -> str:
        limits.enforce(document := with_its_time_limit(self.job, document))
        env = {
            name: "" if name in self.job.secrets or is_secret(name, value) else value
            for name, value in document.get("Environment", {}).items()
        }
        return json.dumps(redacted_data(document | {"Environment": env} if env else document), indent=2) + "\n"

    def submit(self, document: Document) -> tuple[Handle, str]:
        limits.enforce(document := with_its_time_limit(self.job, document))
        api, name = aws.client("sagemaker", self.region), document.get("TrainingJobName", "")
        with aws.explained("sagemaker"):
            api.create_training_job(**document)
        return Handle("sagemaker", (api.meta.region_name, name)), name


class SageMakerJob(Scheduler):
    seconds_between_looks, log_lag = 5, 10

    def __init__(self, region: str, name: str) -> None:
        self._name, self._clients = name, aws.Clients(region)
        self._logs = Logs(self._clients, name)

    def status(self) -> Status:
        job = self._describe()
        stage, messages = job.get("SecondaryStatus", ""), job.get("SecondaryStatusTransitions") or [{}]
        reason = ": ".join(filter(None, [stage, messages[-1].get("StatusMessage")]))
        match job["TrainingJobStatus"]:
            case "InProgress" | "Stopping":
                return Status(State.PENDING if stage in (*_WAITING, *_DOWNLOADING) else State.RUNNING, reason)
            case "Completed":
                return Status.ended(0, f"Its files are in {_output_of(job)}")
            case "Failed":
                failure = _failure(job.get("FailureReason") or "SageMaker gives no reason.")
                return replace(failure, reason=failure.reason + _resuming(job))
        return Status.ended(Outcome.STOPPED.exit_code, f"{reason.rstrip('.')}.{_resuming(job)}")

    def new_lines(self) -> Iterator[tuple[str, str]]:
        return self._logs.new_lines()

    def stop(self) -> None:
        if self._describe()["TrainingJobStatus"] == "InProgress":  # SageMaker refuses to stop a job that is stopping
            with self._clients.using("sagemaker") as api:
                api.stop_training_job(TrainingJobName=self._name)

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        job = self._describe()
        with self._clients.using("s3") as s3:
            for bucket, key, name in _objects(s3, _output_of(job)):
                if name.endswith(".tar.gz") and (place := _PLACES.get(name.removesuffix(".tar.gz"))) is not None:
                    body = files.stream(s3.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20), advance)
                    _unpack(body, out / place, key)
                else:
                    first, _, rest = name.partition("/")
                    _download(s3, bucket, key, out, Path(_PLACES.get(first, first), rest), advance)
            if with_checkpoints and "CheckpointConfig" in job:
                for bucket, key, name in _objects(s3, job["CheckpointConfig"]["S3Uri"]):
                    _download(s3, bucket, key, out, Path("checkpoints", name), advance)

    def _describe(self) -> Any:
        with self._clients.using("sagemaker") as api:
            try:
                return api.describe_training_job(TrainingJobName=self._name)
            except api.exceptions.ClientError as error:
                if re.search("not found|could not find", str(error), re.IGNORECASE):
                    cause = f"SageMaker has no job {self._name} in {api.meta.region_name}."
                    raise UnknownJobError(cause, "Check that the AWS profile is for the job's account.") from error
                raise


def _output_of(job: Any) -> str:
    return f"{job['OutputDataConfig']['S3OutputPath'].rstrip('/')}/{job['TrainingJobName']}/output/"


def _resuming(job: Any) -> str:
    return f" To resume, pass --checkpoints {job['CheckpointConfig']['S3Uri']}" if job.get("CheckpointConfig") else ""


def _failure(reason: str) -> Status:
    """rlboot's cause and exit code are at the start of the reason. SageMaker's code is at the end."""
    cause, own = next(iter(re.findall(r"([a-z-]+) \(exit (\d{1,3})\): ", reason)), ("failed", "0"))
    codes = map(int, [own, *re.findall(r"exit code: (\d{1,3})\b", reason)[::-1]])
    ended = Status.ended(next((code for code in codes if 0 < code < 256), 1), reason)
    return replace(ended, cause=None if cause == "failed" else cause)


def _objects(s3: Any, folder: str) -> Iterator[tuple[str, str, str]]:
    """Each one's bucket, key, and name within the folder."""
    bucket, _, prefix = f"{folder.removeprefix('s3://').rstrip('/')}/".partition("/")
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        keys = (each["Key"] for each in page.get("Contents", ()))
        yield from (
            (bucket, key, key.removeprefix(prefix)) for key in keys if not (key[-1] == "/" or _MARKER.search(key))
        )


def _download(s3: Any, bucket: str, key: str, out: Path, name: Path, advance: Advance) -> None:
    if (path := out / name).resolve().is_relative_to(out.resolve()):
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(bucket, key, str(path), Callback=advance)


def _unpack(body: Any, folder: Path, key: str) -> None:
    try:
        with tarfile.open(fileobj=body, mode="r|gz") as archive:
            files.merge(archive, folder, has_a_top_folder=False)
    except tarfile.TarError as error:
        raise RlbakeError(f"Could not unpack {key}: {error}.", "Fetch it again.") from error

"""Start a training job, show its logs, and return its exit code."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from rlbake import aws
from rlbake.console import say
from rlbake.errors import RlbakeError
from rlboot.specs.verdict import Outcome

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_POLL_SECONDS = 5
_MAX_FAILED_POLLS = 12


def launch(request: Mapping[str, Any], region: str | None, *, wait: bool) -> int:
    api, name = aws.client("sagemaker", region), request["TrainingJobName"]
    stop = f"aws sagemaker stop-training-job --region {api.meta.region_name} --training-job-name {name}"
    try:
        with aws.explained("sagemaker"):
            api.create_training_job(**request)
        say(f"Started {name}. To stop it: {stop}")
        if not wait:
            click.echo(name)
            return 0
        return _exit_code(_follow(api, Logs(aws.client("logs", api.meta.region_name), name), name))
    except KeyboardInterrupt:
        say(f"The job is still running, and is still billed. To stop it: {stop}", "yellow")
        raise


def _follow(api: Any, logs: "Logs", name: str) -> Any:
    stage, failed_polls = None, 0
    while True:
        try:
            with aws.explained("sagemaker"):
                job = api.describe_training_job(TrainingJobName=name)
        except RlbakeError as error:
            if (failed_polls := failed_polls + 1) > _MAX_FAILED_POLLS:
                raise RlbakeError(
                    f"Could not get the status of {name}, which may still be running. {error.cause}", error.fix
                ) from error
        else:
            failed_polls = 0
            if stage != (stage := job.get("SecondaryStatus")):
                say(f"{name}: {stage}")
            logs.show_new()
            if job["TrainingJobStatus"] not in ("InProgress", "Stopping"):
                return job
        time.sleep(_POLL_SECONDS)


def _exit_code(job: Any) -> int:
    name, status, checkpoints = job["TrainingJobName"], job["TrainingJobStatus"], job.get("CheckpointConfig") or {}
    if checkpoints:
        say(f"Checkpoints are in {checkpoints['S3Uri']}. Pass that as --checkpoints to resume.")
    if status == "Completed":
        say(
            f"{name} succeeded. Its files are in {job['OutputDataConfig']['S3OutputPath'].rstrip('/')}/{name}/", "green"
        )
        return 0
    if status == "Stopped":
        say(f"{name} was stopped ({job.get('SecondaryStatus')}).", "red")
        return Outcome.STOPPED.exit_code
    reason = job.get("FailureReason") or "SageMaker gives no reason."
    say(f"{name} failed: {reason}", "red")
    # rlboot's exit code is at the start of the reason. SageMaker's is at the end, after the job's output.
    codes = [*re.findall(r" \(exit (\d{1,3})\): ", reason), *re.findall(r"exit code: (\d{1,3})\b", reason)[::-1]]
    return next((code for code in map(int, codes) if 0 < code < 256), 1)


class Logs:
    """A failure to read the logs is reported once, and does not stop the polling of the job."""

    def __init__(self, api: Any, job: str) -> None:
        self._api, self._job = api, job
        self._read_up_to: dict[str, str] = {}
        self._has_warned = False

    def show_new(self) -> None:
        try:
            with aws.explained("logs"), suppress(self._api.exceptions.ResourceNotFoundException):  # none are there yet
                pages = self._api.get_paginator("describe_log_streams")
                for page in pages.paginate(logGroupName=_LOG_GROUP, logStreamNamePrefix=f"{self._job}/"):
                    for stream in page["logStreams"]:
                        self._show(stream["logStreamName"])
        except RlbakeError as error:
            if not self._has_warned:
                say(f"warning: cannot show the logs. {error}", "yellow")
            self._has_warned = True

    def _show(self, stream: str) -> None:
        host = re.sub(r"-\d{6,}$", "", stream.partition("/")[2])
        while True:
            token = self._read_up_to.get(stream)
            onwards = {"nextToken": token} if token else {}
            page = self._api.get_log_events(
                logGroupName=_LOG_GROUP, logStreamName=stream, startFromHead=True, **onwards
            )
            for event in page["events"]:
                click.echo(f"{host} | {event['message']}")
            self._read_up_to[stream] = page["nextForwardToken"]
            if page["nextForwardToken"] == token:  # a page can be empty before the end
                return

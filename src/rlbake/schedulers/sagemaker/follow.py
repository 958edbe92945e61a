"""Start a training job, show its logs, and end as it ends."""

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
_SECONDS_BETWEEN_LOOKS = 5
_FAILED_LOOKS_ALLOWED = 12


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
        return _ending(_follow(api, Logs(aws.client("logs", api.meta.region_name), name), name))
    except KeyboardInterrupt:
        say(f"The job goes on without this command, and is billed. To stop it: {stop}", "yellow")
        raise


def _follow(api: Any, logs: "Logs", name: str) -> Any:
    stage, failed_looks = None, 0
    while True:
        try:
            with aws.explained("sagemaker"):
                job = api.describe_training_job(TrainingJobName=name)
        except RlbakeError as error:
            if (failed_looks := failed_looks + 1) > _FAILED_LOOKS_ALLOWED:
                raise RlbakeError(
                    f"Lost sight of {name}, which may still be running. {error.cause}", error.fix
                ) from error
        else:
            failed_looks = 0
            if stage != (stage := job.get("SecondaryStatus")):
                say(f"{name}: {stage}")
            logs.show_new()
            if job["TrainingJobStatus"] not in ("InProgress", "Stopping"):
                return job
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _ending(job: Any) -> int:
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
    # rlboot's own words come first. SageMaker's come last, after whatever the job wrote.
    codes = [*re.findall(r" \(exit (\d{1,3})\): ", reason), *re.findall(r"exit code: (\d{1,3})\b", reason)[::-1]]
    return next((code for code in map(int, codes) if 0 < code < 256), 1)


class Logs:
    """Trouble with the logs is said once. It is no reason to stop watching the job."""

    def __init__(self, api: Any, job: str) -> None:
        self._api, self._job = api, job
        self._read_up_to: dict[str, str] = {}
        self._has_complained = False

    def show_new(self) -> None:
        try:
            with aws.explained("logs"), suppress(self._api.exceptions.ResourceNotFoundException):  # none are there yet
                pages = self._api.get_paginator("describe_log_streams")
                for page in pages.paginate(logGroupName=_LOG_GROUP, logStreamNamePrefix=f"{self._job}/"):
                    for stream in page["logStreams"]:
                        self._show(stream["logStreamName"])
        except RlbakeError as error:
            if not self._has_complained:
                say(f"warning: cannot show the logs. {error}", "yellow")
            self._has_complained = True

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

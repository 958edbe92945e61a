"""RLBOOT_CHECKPOINT_URI. The uploader is a child process, since it needs boto3, and it hears of its work as events."""

import asyncio
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from rlboot.platforms import kubernetes, tractorun
from rlboot.specs import events, folders, metrics
from rlboot.specs import report as reports
from rlboot.specs.events import Upload
from rlboot.specs.findings import CHECK_S3
from rlboot.specs.image import distribution
from rlboot.specs.report import Report
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Attempt
from rlboot.system import uploads
from rlboot.system.job import JobProcess
from rlboot.util.console import say

_POLL_SECONDS = 0.1
_SECONDS_BEYOND_THE_GRACE = 10
_SECONDS_FOR_THE_REPORT = 10
_KEEP_NO_FILES = (tractorun.PLATFORM.name, kubernetes.INDEXED_JOB.name)  # unless they are on a mount


def start(attempt: Attempt) -> None:
    node = attempt.node
    if not node.settings.checkpoint_uri:
        return
    if not distribution("boto3"):
        message = "RLBOOT_CHECKPOINT_URI is set, but the image has no boto3."
        raise VerdictError(Outcome.REFUSED.because(message, "Build it with --pip boto3.", cause="missing-module"))
    command, env = [sys.executable, "-I", "-m", "rltrain.mirror"], {events.VARIABLE: str(attempt.history.path)}
    attempt.resources.enter_context(JobProcess(node.processes, command, node.env | env, lambda _output: None))
    _heartbeat(attempt).touch()


def patience(attempt: Attempt, verdict: Verdict) -> float:
    """How long a node may wait for an upload."""
    if not _heartbeat(attempt).exists():
        return 0
    if verdict.outcome == Outcome.STOPPED.label:
        return attempt.grace(verdict) + _SECONDS_BEYOND_THE_GRACE
    return attempt.node.settings.upload_timeout


async def flush(attempt: Attempt, seconds: float) -> str:
    """Wait for the last upload. Returns why it is not complete, if it is not."""
    history, began = attempt.history.refresh(), time.time()
    if history.has_uploaded_all:
        return ""
    target = f"{attempt.node.settings.checkpoint_uri}/{history.uploads[-1].prefix}"
    with attempt.reminding(lambda: f"still uploading to {target}"):
        while not history.refresh().has_uploaded_all:
            is_stuck = time.time() - max(began, _heartbeat(attempt).stat().st_mtime) > events.SECONDS_BETWEEN_HEARTBEATS
            if is_stuck or time.time() - began > seconds:
                reason = history.uploaded.error or f"it was not done after {time.time() - began:.0f} s"
                return f"The upload to {target} failed on {attempt.node.facts.label}: {reason}."
            await asyncio.sleep(_POLL_SECONDS)
    return ""


async def send_the_model(attempt: Attempt, report: Report, errors: Sequence[str]) -> Verdict:
    """On the head, at the job's end. `errors` are those of each node's last checkpoint."""
    node, verdict, uri = attempt.node, report.verdict, attempt.node.settings.checkpoint_uri
    if not _heartbeat(attempt).exists():
        return verdict
    if error := next(filter(None, errors), ""):
        verdict = verdict.plus(error, CHECK_S3)
    folder = Path(report.model or node.settings.model_dir).absolute()
    if not ((report.model or not verdict.exit_code) and (files := uploads.files(folder))):
        return verdict
    say(f"uploading the model to {uri}/model")
    upload = Upload(str(folder), tuple(str(file.relative_to(folder)) for file in files), "model")
    events.emit(upload, attempt.history.path)
    if not (failure := await flush(attempt, patience(attempt, verdict))):
        return verdict.plus(f"The model is also in {uri}/model.")
    is_lost = node.cluster.platform in _KEEP_NO_FILES and folder.stat().st_dev == Path("/").stat().st_dev
    if is_lost and not verdict.exit_code:
        return Outcome.NOT_EXPORTED.because(f"The job finished, but its model goes with its node. {failure}", CHECK_S3)
    return verdict.plus(failure, "" if error else CHECK_S3)


async def send_the_report(attempt: Attempt) -> None:
    """And then what the head has kept beside it, the most valuable first."""
    if not _heartbeat(attempt).exists():
        return
    output = attempt.node.output.absolute()
    records = [file for pattern in (reports.FILE, *metrics.PATTERNS) for file in output.glob(pattern)]
    others = [file for name in (folders.TENSORBOARD, folders.LEFT_FILES) for file in uploads.files(output / name)]
    for what, files in (("the report is", records), ("the job's other files are", others)):
        if names := tuple(str(file.relative_to(output)) for file in files):
            events.emit(Upload(str(output), names, ""), attempt.history.path)
            if error := await flush(attempt, _SECONDS_FOR_THE_REPORT):
                say(f"warning: {what} not in S3. {error}")
                return


def _heartbeat(attempt: Attempt) -> Path:
    """It exists once there is an uploader."""
    return attempt.folder / events.HEARTBEAT

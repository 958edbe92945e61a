"""SageMaker and CloudWatch Logs on loopback, for the real boto3. Jobs run in containers, and S3 is a real server."""

import http.server
import json
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from botocore import xform_name

from support import aws, s3
from support.hosts import background
from support.packages import serving
from support.training_job import REGION, TrainingJob

_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
# CloudWatch may give less than was asked for. Small pages show whether a client reads on.
_STREAMS_PER_PAGE, _EVENTS_PER_PAGE = 1, 100


class RefusedError(Exception):
    """Its arguments are AWS's error code and message."""


class SageMaker:
    image = f"{aws.ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/rlbake@sha256:{'5' * 64}"
    output = f"s3://{s3.BUCKET}/runs"

    def __init__(self, image, folder, storage, background):
        self.s3, self.jobs, self.env = storage, {}, {}
        self._image, self._folder, self._background = image, folder, background
        self._refusals, self._generation = [], 0

    def refuse(self, code, times=1):
        """Counts requests, so boto3's own retries too. `times=0` ends earlier refusals. S3 is not affected."""
        self._refusals = [code] * times

    def expire_tokens(self):
        self._generation += 1

    def answer(self, operation, request):
        if self._refusals:
            raise RefusedError(self._refusals.pop(), f"{operation} was refused.")
        if not (action := getattr(self, f"_do_{xform_name(operation)}", None)):
            raise RefusedError("UnknownOperationException", f"The stand-in has no {operation}.")
        return action(request)

    def _do_create_training_job(self, request):
        name = request["TrainingJobName"]
        job = TrainingJob(request, self._image, self._folder / name, self.s3, self._background)
        if self.jobs.setdefault(name, job) is not job:
            rule = "Training job names must be unique within an AWS account and region"
            raise RefusedError("ResourceInUse", f"{rule}, and a training job with this name already exists ({job.arn})")
        self._background.start(job.run)
        return {"TrainingJobArn": job.arn}

    def _do_describe_training_job(self, request):
        return self._job(request).describe()

    def _do_stop_training_job(self, request):
        job = self._job(request)
        if (status := job.describe()["TrainingJobStatus"]) != "InProgress":
            message = f"The request was rejected because the training job is in status {status}."
            raise RefusedError("ValidationException", message)
        job.stopped_as = "Stopped"
        return {}

    def _job(self, request):
        if request["TrainingJobName"] not in self.jobs:
            raise RefusedError("ValidationException", "Requested resource not found.")
        return self.jobs[request["TrainingJobName"]]

    def _do_describe_log_streams(self, request):
        prefix, after = request.get("logStreamNamePrefix", ""), ""
        if "nextToken" in request:
            after = self._opened(request["nextToken"])[1]
        names = sorted(name for name in self._streams(request) if name.startswith(prefix) and name > after)
        page = names[:_STREAMS_PER_PAGE]
        more = {"nextToken": self._token("s", page[-1])} if page != names else {}
        return {"logStreams": [{"logStreamName": name} for name in page], **more}

    def _do_get_log_events(self, request):
        """The only sign of a stream's end is that the same token comes back."""
        if not (events := self._streams(request).get(request["logStreamName"])):
            raise RefusedError("ResourceNotFoundException", "The specified log stream does not exist.")
        first = sum(event["timestamp"] < request.get("startTime", 0) for event in events)
        last = sum(event["timestamp"] < request.get("endTime", float("inf")) for event in events)
        direction, place = ("f", first) if request.get("startFromHead") else ("b", last)
        if "nextToken" in request:
            direction, place = self._opened(request["nextToken"])
        size, place = min(request.get("limit", _EVENTS_PER_PAGE), _EVENTS_PER_PAGE), max(first, int(place))
        start, end = (place, min(place + size, last)) if direction == "f" else (max(first, place - size), place)
        tokens = {"nextForwardToken": self._token("f", max(start, end)), "nextBackwardToken": self._token("b", start)}
        return {"events": events[start:end], **tokens}

    def _streams(self, request):
        streams = {name: events for job in list(self.jobs.values()) for name, events in job.streams().items()}
        if request["logGroupName"] != _LOG_GROUP or not streams:  # an account's first event makes the group
            raise RefusedError("ResourceNotFoundException", "The specified log group does not exist.")
        return streams

    def _token(self, kind, place):
        return f"{kind}/{self._generation}/{place}"

    def _opened(self, token):
        kind, _, rest = token.partition("/")
        generation, _, place = rest.partition("/")
        if generation != str(self._generation):
            raise RefusedError("InvalidParameterException", "The specified nextToken is invalid.")
        return kind, place


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, operation = self.rfile.read(int(self.headers["Content-Length"] or 0)), aws.operation(self)
        if not operation:
            self.send_error(400, "The stand-in has only SageMaker and CloudWatch Logs")
            return
        try:
            status, answer = 200, self.server.service.answer(operation, json.loads(body))
        except RefusedError as error:
            status, answer = aws.error(*error.args)
        self.send_response(status)
        self.send_header("Content-Type", "application/x-amz-json-1.1")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_arguments):
        pass


@contextmanager
def service(image, folder):
    """Every job runs `image`, whatever its request names."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        own = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
        storage = stack.enter_context(s3.server(own / "s3"))
        sagemaker = SageMaker(image, own / "jobs", storage, stack.enter_context(background()))
        server = stack.enter_context(serving(Handler))
        server.service, url = sagemaker, f"http://127.0.0.1:{server.server_port}"
        # The first one keeps a call to any other service on loopback too.
        urls = {f"AWS_ENDPOINT_URL{name}": url for name in ("", "_SAGEMAKER", "_CLOUDWATCH_LOGS")}
        sagemaker.env = {**aws.NOWHERE, **aws.KEYS, **urls, "AWS_ENDPOINT_URL_S3": storage.url}
        yield sagemaker

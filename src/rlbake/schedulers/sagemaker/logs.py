"""A training job's output, from CloudWatch."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rlbake import aws

_GROUP = "/aws/sagemaker/TrainingJobs"


@dataclass
class _Place:
    """How far a stream has been read. A token expires after a day, and the time is then the way back."""

    token: str | None = None
    time: int = 0
    lines_at_that_time: Counter[str] = field(default_factory=Counter)
    to_skip: Counter[str] = field(default_factory=Counter)

    def is_new(self, event: Any) -> bool:
        if event["timestamp"] > self.time:
            self.time, self.lines_at_that_time, self.to_skip = event["timestamp"], Counter(), Counter()
        if self.to_skip[line := event["message"]]:
            self.to_skip[line] -= 1
            return False
        self.lines_at_that_time[line] += 1
        return True


class Logs:
    def __init__(self, clients: aws.Clients, job: str) -> None:
        self._clients, self._job, self._places = clients, job, dict[str, _Place]()

    def new_lines(self) -> Iterator[tuple[str, str]]:
        """The streams are listed every time, since a restart adds some."""
        with self._clients.using("logs") as api, suppress(api.exceptions.ResourceNotFoundException):  # none yet
            pages = api.get_paginator("describe_log_streams")
            for page in pages.paginate(logGroupName=_GROUP, logStreamNamePrefix=f"{self._job}/"):
                for stream in (each["logStreamName"] for each in page["logStreams"]):
                    host = re.sub(r"-\d{6,}$", "", stream.partition("/")[2])
                    yield from ((host, line) for line in self._read(api, stream))

    def _read(self, api: Any, stream: str) -> Iterator[str]:
        place, has_gone_back = self._places.setdefault(stream, _Place()), False
        while True:
            onwards = {"nextToken": place.token} if place.token else {"startTime": place.time}
            try:
                page = api.get_log_events(logGroupName=_GROUP, logStreamName=stream, startFromHead=True, **onwards)
            except api.exceptions.InvalidParameterException:
                if has_gone_back:
                    return  # the other streams are still read
                place.token, place.to_skip, has_gone_back = None, place.lines_at_that_time.copy(), True
                continue
            yield from (event["message"] for event in page["events"] if place.is_new(event))
            if place.token == (token := page["nextForwardToken"]):  # a page can be empty before the end
                return
            place.token = token

"""Follow an operation, through YTsaurus's client library."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.schedulers.base import Advance, Scheduler, State, Status, UnknownJobError
from rlboot.specs.verdict import Outcome

_OVERLAP = 2000  # the bytes that are looked for, to find where the last answer ended


class TractorunJob(Scheduler):
    seconds_between_looks = 5

    def __init__(self, proxy: str, operation: str) -> None:
        self._proxy, self._operation, self._has_ended = proxy, operation, False
        self._shown: dict[str, bytes] = {}
        self._yt: Any = None  # kept, since a Ctrl-C is lost if it comes while Python finalises a client

    def status(self) -> Status:
        with self._client() as client:
            about = client.get_operation(self._operation, attributes=["state", "result", "alerts", "brief_progress"])
        state, jobs = about["state"], about.get("brief_progress", {}).get("jobs", {})
        self._has_ended = state in ("completed", "failed", "aborted")
        if state == "completed":
            return Status.ended(0)
        if state == "aborted":
            return Status.ended(Outcome.STOPPED.exit_code, _messages(about))
        if state == "failed":  # tractorun turns any exit code into 1, so the job's own is in its log
            verdicts = (Status.in_log(log.decode(errors="replace")) for _node, _job, log in self._logs())
            return next((each for each in verdicts if each and each.exit_code), Status.ended(1, _messages(about)))
        if state not in ("running", "completing", "failing", "aborting"):
            alerts = (alert.get("message", "") for alert in about.get("alerts", {}).values())
            return Status(State.PENDING, " ".join([f"The operation is {state}.", *alerts]))
        if waiting := jobs.get("pending"):
            return Status(State.PENDING, f"{waiting} of its nodes wait for resources in the pool.")
        return Status(State.RUNNING)

    def new_lines(self) -> Iterator[tuple[str, str]]:
        """YTsaurus has no offsets, and leaves out the middle of a long log."""
        for node, job, log in self._logs():
            whole, shown = log if self._has_ended else log[: log.rfind(b"\n") + 1], self._shown.get(job, b"")
            new = whole.removeprefix(shown) if whole.startswith(shown) else whole.rpartition(shown[-_OVERLAP:])[2]
            self._shown[job] = whole
            yield from ((node, line.decode(errors="replace")) for line in new.splitlines())

    def stop(self) -> None:
        say("warning: YTsaurus kills a job at once, so it cannot save first.", "yellow")
        with self._client() as client:
            client.abort_operation(self._operation)

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        say("warning: YTsaurus keeps only a job's log. Its report and model are where the job uploaded them.", "yellow")

    def _logs(self) -> Iterator[tuple[str, str, bytes]]:
        """Each job's node, id and log."""
        with self._client() as client:
            from yt.common import YtResponseError

            for job in client.list_jobs(self._operation)["jobs"]:
                with suppress(YtResponseError):  # it has printed nothing yet
                    log = client.get_job_stderr(self._operation, job["id"]).read()
                    yield f"node-{job.get('job_cookie', 0)}", job["id"], log

    @contextmanager
    def _client(self) -> Iterator[Any]:
        import yt.wrapper as yt  # slow, and no other scheduler needs it

        config = yt.default_config.get_config_from_env()
        config["proxy"]["retries"]["count"] = 2  # whoever asks will ask again
        try:
            self._yt = self._yt or yt.YtClient(self._proxy or None, config=config)
            yield self._yt
        except (yt.YtError, OSError) as error:
            if isinstance(error, yt.YtError) and error.is_no_such_operation():
                raise UnknownJobError(f"YTsaurus has no operation {self._operation}.", "Check the handle.") from error
            cause = f"Could not use YTsaurus: {getattr(error, 'message', type(error).__name__)}."
            raise RlbakeError(cause, "Check the network, and your token.") from error


def _messages(about: Any) -> str:
    error, messages = about.get("result", {}).get("error"), []
    while error:
        messages.append(error.get("message", ""))
        error = next(iter(error.get("inner_errors") or ()), None)
    return ": ".join(filter(None, messages))

"""Follow a Job."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from rlbake.console import say
from rlbake.schedulers.base import Advance, Scheduler, State, Status, UnknownJobError
from rlbake.schedulers.kubernetes import claim, events, manifests
from rlbake.schedulers.kubernetes.kubectl import Kubectl, KubectlError
from rlboot.specs.verdict import Outcome

_STOPPED = "rlbake/stopped"
_INDEX = "batch.kubernetes.io/job-completion-index"


class KubernetesJob(Scheduler):
    def __init__(self, context: str, namespace: str, name: str, uid: str = "") -> None:
        """`uid` is the start of the Job's, since a later Job, or one in another cluster, may have the same name."""
        self._context, self._namespace, self._name, self._uid = context, namespace, name, uid
        self._last_lines: dict[str, str] = {}
        self._is_read_to_the_end = False
        self._read_up_to: dict[str, tuple[str, int]] = {}  # for each pod: a time, and how many lines had that time

    def status(self) -> Status:
        job, every_pod = self._job_and_pods()
        pods = list({_node_of(pod): pod for pod in every_pod}.values())  # without those that were replaced
        conditions = {each["type"]: each for each in job["status"].get("conditions") or () if each["status"] == "True"}
        was_stopped = _STOPPED in job["metadata"].get("annotations", {})
        is_over = was_stopped or conditions.keys() & {"Complete", "Failed"}
        if is_over and all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods):
            self._remove_the_secret()
            return _ending(conditions, pods, was_stopped=was_stopped)
        if is_over or conditions.keys() & {"FailureTarget", "SuccessCriteriaMet"}:
            return Status(State.RUNNING, "Its pods are ending.")
        if "Suspended" in conditions:
            return Status(State.PENDING, "The Job is suspended, as it is until a queue such as Kueue's admits it.")
        if len(pods) < job["spec"]["completions"]:
            return Status(
                State.PENDING, events.last_warning(self._kubectl, job) or "Its pods have not all been created."
            )
        waiting = next((pod for pod in pods if pod["status"].get("phase") == "Pending"), None)
        return Status(State.PENDING, events.why_it_waits(self._kubectl, waiting)) if waiting else Status(State.RUNNING)

    def new_lines(self) -> Iterator[tuple[str, str]]:
        job, pods = self._job_and_pods()
        for pod in filter(_has_started, pods):
            yield from ((_node_of(pod), line) for line in self._new_lines_of(_node_of(pod), pod["metadata"]["name"]))
        started = {_node_of(pod) for pod in pods if _has_started(pod)}
        gone = [node for rank in range(job["spec"]["completions"]) if (node := f"node-{rank}") not in started]
        has_failed = any(each["type"] == "Failed" for each in job["status"].get("conditions") or ())
        if gone and has_failed and claim.of(job) and job["status"].get("failed") and not self._is_read_to_the_end:
            self._is_read_to_the_end = True
            yield from self._rest_on_the_claim(job, gone)

    def stop(self) -> None:
        """Past its deadline, a Job's pods get SIGTERM and their grace period. Kueue would undo `suspend`."""
        patch = {"metadata": {"annotations": {_STOPPED: "true"}}, "spec": {"activeDeadlineSeconds": 1}}
        self._kubectl.run("patch", "job", self._name, "--type=merge", f"--patch={json.dumps(patch)}")

    def fetch(self, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
        job, _pods = self._job_and_pods()
        if claim.of(job):
            claim.copy(self._kubectl, job, out, advance, [] if with_checkpoints else ["--exclude=./checkpoints"])
        else:
            say("warning: the job had no --results, so its report and model went with its pods.", "yellow")

    @cached_property
    def _kubectl(self) -> Kubectl:
        """Another machine may have its own name for the same cluster."""
        is_known = self._context in Kubectl().run("config", "get-contexts", "--output=name").splitlines()
        return Kubectl(self._namespace, self._context if is_known else None)

    def _job_and_pods(self) -> tuple[Any, list[Any]]:
        if not ((job := self._kubectl.get("job", self._name)) and job["metadata"]["uid"].startswith(self._uid)):
            fix = "Check kubectl's context. If the Job was deleted, its files are still on its --results claim."
            raise UnknownJobError(f"The namespace {self._namespace} does not have this job, {self._name}.", fix)
        selector = ",".join(f"{label}={value}" for label, value in job["spec"]["selector"]["matchLabels"].items())
        pods = self._kubectl.items("pods", f"--selector={selector}")
        return job, sorted(pods, key=lambda pod: pod["metadata"].get("creationTimestamp", ""))

    def _new_lines_of(self, node: str, pod: str) -> Iterator[str]:
        """--since-time is only good to the second, so what was shown of that second is counted."""
        second, shown = self._read_up_to.setdefault(pod, ("", 0))
        since = [f"--since-time={second}"] * bool(second)
        try:
            log = self._kubectl.run("logs", pod, "--container=node", "--timestamps", *since)
        except KubectlError as error:
            if re.search("NotFound|not found|is terminated", error.details):  # it has just been deleted
                return
            raise
        for stamp, text in re.findall(r"(?m)^(\d{4}-\S+) (.*)\n", log)[shown:]:
            its_own = datetime.fromisoformat(stamp).astimezone(UTC).isoformat(timespec="seconds")
            second, shown = (its_own, 1) if its_own > second else (second, shown + 1)
            self._read_up_to[pod], self._last_lines[node] = (second, shown), text
            yield text

    def _rest_on_the_claim(self, job: Any, nodes: list[str]) -> Iterator[tuple[str, str]]:
        """Kubernetes deletes the pods that are still running when a Job fails or is stopped, with their logs."""
        with tempfile.TemporaryDirectory() as folder:
            claim.copy(
                self._kubectl, job, Path(folder), lambda _size: None, ["--exclude=./checkpoints", "--exclude=./model"]
            )
            for log in filter(Path.exists, (Path(folder, f"logs/{node}.log") for node in nodes)):
                text, last = log.read_text("utf-8", "replace"), self._last_lines.get(log.stem)
                yield from (
                    (log.stem, line) for line in (text.rpartition(f"{last}\n")[2] if last else text).splitlines()
                )

    def _remove_the_secret(self) -> None:
        """It would otherwise stay as long as the Job does."""
        with suppress(KubectlError):
            self._kubectl.run("delete", "secret", *manifests.ours_called(self._name), "--wait=false")


def _node_of(pod: Any) -> str:
    return f"node-{pod['metadata']['annotations'][_INDEX]}"


def _has_started(pod: Any) -> bool:
    return any("waiting" not in each["state"] for each in pod["status"].get("containerStatuses", ()))


def _ending(conditions: dict[str, Any], pods: list[Any], *, was_stopped: bool) -> Status:
    """A container's termination message is the end of its log."""
    if "Complete" in conditions:
        return Status.ended(0)
    pods = sorted(pods, key=_node_of)  # the head's verdict first
    ends = [each["state"].get("terminated") for pod in pods for each in pod["status"].get("containerStatuses", ())]
    failures = [each for each in ends if each and each["exitCode"]]
    if verdict := next(filter(None, (Status.in_log(each.get("message", "")) for each in failures)), None):
        return verdict
    if was_stopped:
        return Status.ended(Outcome.STOPPED.exit_code, "It was asked to stop.")
    for failure in failures:
        return Status.ended(
            failure["exitCode"], f"{failure.get('reason')}: {failure.get('message', '')[-500:]}".strip(": ")
        )
    said = [pod["status"]["message"] for pod in pods if pod["status"].get("message")]
    outcome = Outcome.STOPPED if conditions["Failed"].get("reason") == "DeadlineExceeded" else Outcome.LOST
    return Status.ended(outcome.exit_code, next(iter(said), "A pod was deleted or evicted. Its report may say more."))

"""Follow a Job."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from rlbake.console import say
from rlbake.schedulers.base import Advance, Scheduler, State, Status, UnknownJobError
from rlbake.schedulers.kubernetes import claim
from rlbake.schedulers.kubernetes.kubectl import Kubectl, KubectlError
from rlbake.schedulers.kubernetes.manifests import MANAGED
from rlboot.specs.verdict import Outcome

_STOPPED = "rlbake/stopped"
_INDEX = "batch.kubernetes.io/job-completion-index"


class KubernetesJob(Scheduler):
    def __init__(self, context: str, namespace: str, name: str) -> None:
        self._context, self._namespace, self._name = context, namespace, name
        self._read_up_to: dict[str, tuple[str, int]] = {}  # for each node: a time, and how many lines had that time

    def status(self) -> Status:
        job, pods = self._job_and_pods()
        conditions = {each["type"]: each for each in job["status"].get("conditions") or () if each["status"] == "True"}
        was_stopped = _STOPPED in job["metadata"].get("annotations", {})
        is_over = was_stopped or conditions.keys() & {"Complete", "Failed"}
        if is_over and all(pod["status"].get("phase") in ("Succeeded", "Failed") for pod in pods):
            self._remove_the_secret(job)
            return _ending(conditions, pods, was_stopped=was_stopped)
        if is_over or conditions.keys() & {"FailureTarget", "SuccessCriteriaMet"}:
            return Status(State.RUNNING, "Its pods are ending.")
        if "Suspended" in conditions:
            return Status(State.PENDING, "The Job is suspended, as it is until a queue such as Kueue's admits it.")
        if len(pods) < job["spec"]["completions"]:
            return Status(State.PENDING, self._last_warning(job) or "Its pods have not all been created.")
        waiting = next((pod for pod in pods if pod["status"].get("phase") == "Pending"), None)
        return Status(State.PENDING, self._why_it_waits(waiting)) if waiting else Status(State.RUNNING)

    def new_lines(self) -> Iterator[tuple[str, str]]:
        job, pods = self._job_and_pods()
        started = {f"node-{pod['metadata']['annotations'][_INDEX]}": pod for pod in pods if _has_started(pod)}
        for node, pod in started.items():
            with suppress(KubectlError):  # it has just been deleted
                yield from ((node, line) for line in self._new_lines_of(node, pod["metadata"]["name"]))
        nodes = (f"node-{rank}" for rank in range(job["spec"]["completions"]))
        gone = [node for node in nodes if node not in started and node not in self._read_up_to]
        if gone and claim.of(job) and any(each["type"] == "Failed" for each in job["status"].get("conditions") or ()):
            self._read_up_to |= dict.fromkeys(gone, ("", 0))
            with tempfile.TemporaryDirectory() as folder:
                claim.copy(
                    self._kubectl,
                    job,
                    Path(folder),
                    lambda _size: None,
                    ["--exclude=./checkpoints", "--exclude=./model"],
                )
                for log in filter(Path.exists, (Path(folder, f"logs/{node}.log") for node in gone)):
                    yield from ((log.stem, line) for line in log.read_text("utf-8", "replace").splitlines())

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
        if not (job := self._kubectl.get("job", self._name)):
            fix = "Check kubectl's context. If the Job was deleted, its files are still on its --results claim."
            raise UnknownJobError(f"The namespace {self._namespace} has no Job called {self._name}.", fix)
        selector = ",".join(f"{label}={value}" for label, value in job["spec"]["selector"]["matchLabels"].items())
        return job, self._kubectl.items("pods", f"--selector={selector}")

    def _new_lines_of(self, node: str, pod: str) -> Iterator[str]:
        """--since-time is only good to the second, so what was shown of that second is counted."""
        second, shown = self._read_up_to.setdefault(node, ("", 0))
        since, to_skip = [f"--since-time={second}Z"] * bool(second), shown
        for line in self._kubectl.run("logs", pod, "--container=node", "--timestamps", *since).split("\n")[:-1]:
            if to_skip:
                to_skip -= 1
                continue
            stamp, _, text = line.partition(" ")
            second, shown = (stamp[:19], 1) if stamp[:19] > second else (second, shown + 1)
            self._read_up_to[node] = second, shown
            yield text

    def _why_it_waits(self, pod: Any) -> str:
        unmet = [each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"]
        unmet += [each["state"].get("waiting", {}) for each in pod["status"].get("containerStatuses", ())]
        told = next((f"{each.get('reason')}: {each['message']}" for each in unmet if each.get("message")), None)
        return f"Pod {pod['metadata']['name']}: {told or self._last_warning(pod) or 'it is starting.'}"

    def _last_warning(self, about: Any) -> str:
        with suppress(KubectlError):
            selector = f"--field-selector=involvedObject.uid={about['metadata']['uid']},type=Warning"
            events = sorted(self._kubectl.items("events", selector), key=lambda each: each.get("lastTimestamp") or "")
            return "".join(f"{each['reason']}: {each['message']}" for each in events[-1:])
        return ""

    def _remove_the_secret(self, job: Any) -> None:
        """It would otherwise stay as long as the Job does."""
        if MANAGED.items() <= job["metadata"].get("labels", {}).items():
            with suppress(KubectlError):
                self._kubectl.run("delete", "secret", self._name, "--ignore-not-found", "--wait=false")


def _has_started(pod: Any) -> bool:
    return any("waiting" not in each["state"] for each in pod["status"].get("containerStatuses", ()))


def _ending(conditions: dict[str, Any], pods: list[Any], *, was_stopped: bool) -> Status:
    """A container's termination message is the end of its log."""
    if "Complete" in conditions:
        return Status.ended(0)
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

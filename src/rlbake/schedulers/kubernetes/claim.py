"""Read a Job's results from its claim, which takes a pod that mounts it."""

import json
import secrets
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlbake.cluster import files
from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.schedulers.base import Advance
from rlbake.schedulers.kubernetes import events, manifests
from rlbake.schedulers.kubernetes.kubectl import Kubectl
from rlboot.specs.folders import OUTPUT

_SECONDS_TO_START = 1800  # its node may have to pull the image
_SECONDS_TO_LIVE = 86400
_LIKE_THE_JOBS = (
    "serviceAccountName",
    "imagePullSecrets",
    "nodeSelector",
    "affinity",
    "tolerations",
    "securityContext",
)
_SMALL = {"cpu": "250m", "memory": "256Mi"}


def of(job: Any) -> Any:
    """The mount that keeps the job's results, or None."""
    mounts = job["spec"]["template"]["spec"]["containers"][0].get("volumeMounts", ())
    return next((mount for mount in mounts if mount["mountPath"] == str(OUTPUT)), None)


def copy(kubectl: Kubectl, job: Any, out: Path, advance: Advance, options_of_tar: Sequence[str]) -> None:
    with _reader(kubectl, job) as pod, tempfile.TemporaryFile() as errors:
        command = kubectl.command("exec", pod, "--", "tar", "--create", f"--directory={OUTPUT}", *options_of_tar, ".")
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as tar:
            chunks = iter(lambda: tar.stdout.read(1 << 20) if tar.stdout else b"", b"")
            try:
                with tarfile.open(fileobj=files.stream(chunks, advance), mode="r|") as archive:
                    files.merge(archive, out, has_a_top_folder=False)
                tar.communicate()
                is_whole = tar.returncode == 0
            except tarfile.TarError:
                is_whole = False
        if not is_whole:
            errors.seek(0)
            details = errors.read().decode(errors="replace")[-2000:]
            raise RlbakeError("Could not copy all of the job's files from its claim.", "Fetch again.", details=details)


@contextmanager
def _reader(kubectl: Kubectl, job: Any) -> Iterator[str]:
    """With the job's own image and rules, so that it is allowed wherever the job was."""
    template, mount = job["spec"]["template"]["spec"], of(job)
    node, name = template["containers"][0], f"{job['metadata']['name']}-read-{secrets.token_hex(2)}"
    container = {key: node[key] for key in ("image", "imagePullPolicy") if key in node}
    container |= {"securityContext": node.get("securityContext"), "resources": {"limits": _SMALL}}
    container |= {"name": "reader", "command": ["sleep", str(_SECONDS_TO_LIVE)], "volumeMounts": [mount]}
    container |= {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}
    spec = {key: template[key] for key in _LIKE_THE_JOBS if key in template}
    spec |= {
        "containers": [container],
        "volumes": [each for each in template["volumes"] if each["name"] == mount["name"]],
    }
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "labels": manifests.MANAGED, "ownerReferences": [manifests.as_owner(job)]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    say("Starting a pod to read the job's claim")
    kubectl.run("create", "--filename=-", stdin=json.dumps(pod))
    try:
        _wait_for(kubectl, name)
        yield name
    finally:
        kubectl.run("delete", "pod", name, "--ignore-not-found", "--wait=false")


def _wait_for(kubectl: Kubectl, name: str) -> None:
    deadline, last = time.monotonic() + _SECONDS_TO_START, ""
    while (pod := kubectl.get("pod", name)) and pod["status"]["phase"] == "Pending":
        if last != (last := events.why_it_waits(kubectl, pod)):
            say(last)
        if "ImagePullBackOff" in last or time.monotonic() > deadline:
            raise RlbakeError(
                f"The pod that reads the claim does not start. {last}", "The job's files are still there."
            )
        time.sleep(1)

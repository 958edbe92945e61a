"""Kubernetes: an Indexed Job, the headless Service that names its head, and a Secret."""

import math
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from rlbake.errors import BadInputError
from rlbake.schedulers.base import Document
from rlbake.schedulers.job import JobSpec, without_empty
from rlboot.specs.folders import CHECKPOINTS, MODEL, OUTPUT
from rlboot.specs.verdict import Outcome

MANAGED = {"app.kubernetes.io/managed-by": "rlbake"}
_DAYS_KEPT = 30
_IS_RDMA = re.compile(r"rdma|efa|roce|infiniband|mlnx|hostdev", re.IGNORECASE)
_YAML_KEYWORDS = ("yes", "off", "true", "false", "null")
_CLAIM = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


@dataclass(frozen=True)
class Mount:
    claim: str
    path: str
    read_only: bool = False
    folder: str = ""  # within the claim


@dataclass(frozen=True)
class Options:
    namespace: str | None = None
    results: str | None = None  # a claim that all nodes can write to
    mounts: Sequence[Mount] = ()
    resources: Mapping[str, str] = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    pull_secret: str | None = None
    service_account: str | None = None
    requests: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    queue: str | None = None  # Kueue's


def indexed_job(job: JobSpec, options: Options) -> Document:
    labels = without_empty({**options.labels, "kueue.x-k8s.io/queue-name": options.queue})
    metadata = {"name": job.name, "namespace": options.namespace, "labels": {**MANAGED, **labels}}
    spec = {
        "completionMode": "Indexed",
        "completions": job.nodes,
        "parallelism": job.nodes,
        **(_replacement(job) if job.settings.restarts else {"backoffLimit": 0}),
        "ttlSecondsAfterFinished": _DAYS_KEPT * 86400,
        "template": without_empty(
            {"metadata": without_empty({"labels": dict(options.labels)}), "spec": _pod(job, options)}
        ),
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": without_empty(metadata), "spec": spec}


def companions(job: Document, secrets: Mapping[str, str]) -> list[Document]:
    """A Job that exists already becomes their owner, so that they go when it does."""
    own = job["metadata"]
    metadata = {"name": own["name"], "namespace": own.get("namespace"), "labels": own.get("labels")}
    metadata = without_empty({**metadata, "ownerReferences": "uid" in own and [as_owner(job)]})
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": own["name"]}}
    return [
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": dict(secrets)},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]


def ours_called(name: str) -> list[str]:
    """Selectors for kubectl, which leave alone any object of that name that rlbake did not make."""
    return [
        *(f"--selector={label}={value}" for label, value in MANAGED.items()),
        f"--field-selector=metadata.name={name}",
    ]


def as_owner(job: Document) -> Document:
    return {"apiVersion": "batch/v1", "kind": "Job", "name": job["metadata"]["name"], "uid": job["metadata"]["uid"]}


def as_yaml(objects: Sequence[Document]) -> str:
    return str(yaml.dump_all(objects, Dumper=_QuotingDumper, sort_keys=False, width=math.inf))


def _replacement(job: JobSpec) -> dict[str, Any]:
    """A worker's new pod joins the head's next attempt. When the head is lost or all are stopped, all start again."""

    def rule(action: str, operator: str, codes: list[int]) -> dict[str, Any]:
        return {"action": action, "onExitCodes": {"containerName": "node", "operator": operator, "values": codes}}

    passing = [Outcome.LOST.exit_code, 128 + signal.SIGKILL, Outcome.STOPPED.exit_code]
    return {
        "backoffLimitPerIndex": job.settings.restarts,
        "maxFailedIndexes": max(0, job.nodes - (job.settings.min_nodes or job.nodes)),
        "podFailurePolicy": {
            # A replacement that comes too late is turned away, which must not end the others.
            "rules": [rule("FailIndex", "In", [Outcome.NOT_FORMED.exit_code]), rule("FailJob", "NotIn", passing)]
        },
        "successPolicy": {"rules": [{"succeededIndexes": "0"}]},  # such a pod may also be waiting for a node still
        "activeDeadlineSeconds": job.seconds,  # a pod's own would begin anew with each replacement
    }


def _pod(job: JobSpec, options: Options) -> dict[str, Any]:
    kept = {OUTPUT: job.name, CHECKPOINTS: f"{job.name}/checkpoints", MODEL: f"{job.name}/model"}
    results = [Mount(options.results, str(path), folder=folder) for path, folder in kept.items() if options.results]
    mounts = [*results, *options.mounts]
    volumes = {name: f"claim-{n}" for n, name in enumerate(dict.fromkeys(mount.claim for mount in mounts))}
    cluster = {"RLBOOT_NODES": str(job.nodes), "RLBOOT_HEAD": f"{job.name}-0.{job.name}", "RLBOOT_JOB": job.name}
    logs = {"RLBOOT_LOG_DIR": str(OUTPUT / "logs")} if options.results else {}  # a pod's own goes with the pod
    env = {**cluster, "RLBOOT_OUTPUT": str(OUTPUT), **logs, **job.env}
    gpus = {f"{job.image.vendor or 'nvidia'}.com/gpu": str(job.gpus)} if job.gpus else {}
    container = {
        "name": "node",
        "image": job.image.reference,
        "args": [_escaped(word) for word in job.command],
        "env": [{"name": name, "value": _escaped(value)} for name, value in env.items()],
        "envFrom": [{"secretRef": {"name": job.name}}],
        "resources": without_empty({"limits": {**gpus, **options.resources}, "requests": _requests(job, options)}),
        # Without it, a pod may lock only a few MiB, and NCCL cannot use the device.
        "securityContext": any(map(_IS_RDMA.search, options.resources)) and {"capabilities": {"add": ["IPC_LOCK"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            *(
                without_empty(
                    {"name": volumes[m.claim], "mountPath": m.path, "subPath": m.folder, "readOnly": m.read_only}
                )
                for m in mounts
            ),
        ],
    }
    optional = {
        "serviceAccountName": options.service_account,
        "imagePullSecrets": options.pull_secret and [{"name": options.pull_secret}],
        "nodeSelector": dict(options.node_selector),
        "tolerations": [{"key": resource, "operator": "Exists"} for resource in gpus],
    }
    return {
        "subdomain": job.name,
        "restartPolicy": "Never",
        # The Job's own deadline would also count the wait for nodes.
        **({} if job.settings.restarts else {"activeDeadlineSeconds": job.seconds}),
        "enableServiceLinks": False,  # a Service named rlboot would set RLBOOT_PORT
        "terminationGracePeriodSeconds": job.grace_seconds(),
        **without_empty(optional),
        "containers": [without_empty(container)],
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            *({"name": volume, "persistentVolumeClaim": {"claimName": name}} for name, volume in volumes.items()),
        ],
    }


def _requests(job: JobSpec, options: Options) -> dict[str, str]:
    """A pod that requests nothing is evicted first. These fit the smallest GPU nodes. A limit is its own request."""
    least = (
        {"cpu": str(2 * job.gpus), "memory": f"{8 * job.gpus}Gi"} if job.gpus else {"cpu": "250m", "memory": "512Mi"}
    )
    return {**{name: amount for name, amount in least.items() if name not in options.resources}, **options.requests}


def _escaped(text: str) -> str:
    """Kubernetes would otherwise expand $(NAME)."""
    return text.replace("$", "$$")


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every string, since parsers disagree on y, 1e3 and 0o7. Only keys that look like fields stay bare."""

    def ignore_aliases(self, _data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        node = super().represent_data(data)
        for key, _value in node.value if isinstance(node, yaml.MappingNode) else ():
            if re.fullmatch(r"[a-z][A-Za-z]{2,}", key.value) and key.value.lower() not in _YAML_KEYWORDS:
                key.style = None
        return node


def claim(given: str) -> str:
    if not re.fullmatch(_CLAIM, name := given.strip()):
        raise BadInputError(
            f"{name[:80]!r} is not a valid Kubernetes name.", "Use lower case, digits, dots and hyphens."
        )
    return name


def mount(given: str) -> Mount:
    if not (parts := re.fullmatch(rf"({_CLAIM}):(/[^:]*?)(:ro|:rw)?", given.strip())):
        raise BadInputError(
            f"-v {given[:80]} is not CLAIM:DST.", "Name a PersistentVolumeClaim, as in -v data:/data:ro."
        )
    return Mount(parts[1], parts[3], read_only=parts[4] == ":ro")

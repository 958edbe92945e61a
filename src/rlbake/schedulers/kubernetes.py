"""Kubernetes: an Indexed Job, the headless Service that names its head, and a Secret."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.process import call, require
from rlbake.schedulers.job import JobSpec, without_empty
from rlboot.specs.folders import CHECKPOINTS, MODEL, OUTPUT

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


def manifests(job: JobSpec, options: Options, secrets: Mapping[str, str]) -> str:
    labels = {"app.kubernetes.io/managed-by": "rlbake"}
    metadata = without_empty({"name": job.name, "namespace": options.namespace, "labels": labels})
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": job.name}}
    indexed = {
        "completionMode": "Indexed",
        "completions": job.nodes,
        "parallelism": job.nodes,
        "backoffLimit": 0,  # a restarted pod has no cluster to join
        "template": {"spec": _pod(job, options)},
    }
    objects = [
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": dict(secrets)},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": indexed},
    ]
    return yaml.dump_all(objects, Dumper=_QuotingDumper, sort_keys=False, width=math.inf)


def _pod(job: JobSpec, options: Options) -> dict[str, Any]:
    kept = {OUTPUT: job.name, CHECKPOINTS: f"{job.name}/checkpoints", MODEL: f"{job.name}/model"}
    results = [Mount(options.results, str(path), folder=folder) for path, folder in kept.items() if options.results]
    mounts = [*results, *options.mounts]
    volumes = {name: f"claim-{n}" for n, name in enumerate(dict.fromkeys(mount.claim for mount in mounts))}
    cluster = {"RLBOOT_NODES": str(job.nodes), "RLBOOT_HEAD": f"{job.name}-0.{job.name}", "RLBOOT_JOB": job.name}
    env = {**cluster, "RLBOOT_OUTPUT": str(OUTPUT), **job.env}
    gpus = {f"{job.image.vendor or 'nvidia'}.com/gpu": str(job.gpus)} if job.gpus else {}
    container = {
        "name": "node",
        "image": job.image.reference,
        "args": [_escaped(word) for word in job.command],
        "env": [{"name": name, "value": _escaped(value)} for name, value in env.items()],
        "envFrom": [{"secretRef": {"name": job.name}}],
        "resources": without_empty({"limits": {**gpus, **options.resources}}),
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
        "activeDeadlineSeconds": job.seconds,  # the Job's own deadline would also count the wait for nodes
        "enableServiceLinks": False,  # a Service named rlboot would set RLBOOT_PORT
        "terminationGracePeriodSeconds": job.grace_seconds(),
        **without_empty(optional),
        "containers": [without_empty(container)],
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            *({"name": volume, "persistentVolumeClaim": {"claimName": name}} for name, volume in volumes.items()),
        ],
    }


def _escaped(text: str) -> str:
    """Kubernetes would otherwise expand $(NAME)."""
    return text.replace("$", "$$")


class _QuotingDumper(yaml.SafeDumper):
    """Quotes every string, since parsers disagree on y, 1e3 and 0o7. Only keys that look like fields stay bare."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        node = super().represent_data(data)
        for key, _value in node.value if isinstance(node, yaml.MappingNode) else ():
            if re.fullmatch(r"[a-z][A-Za-z]{2,}", key.value) and key.value.lower() not in _YAML_KEYWORDS:
                key.style = None
        return node


def launch(job: JobSpec, options: Options) -> None:
    kubectl = require("kubectl", "Install it, or give the output of --dry-run to someone who has it.")
    text = manifests(job, options, job.secrets_with_a_token())
    # Not `apply`, which would copy the Secret into an annotation, and change a job of the same name.
    # A server-side dry run comes first, since kubectl goes on to the next object when one fails.
    for flags in (["--dry-run=server"], []):
        if not (done := call([kubectl, "create", *flags, "--filename=-"], stdin=text)).ok:
            raise RlbakeError("kubectl did not create the job.", "Correct the error above.", details=done.tail)
    prefix = f"kubectl{f' -n {options.namespace}' if options.namespace else ''}"
    head = f"job-name={job.name},batch.kubernetes.io/job-completion-index=0"
    say(f"Follow it with `{prefix} logs -f -l {head} --tail=-1`.")
    say(f"Stop it, or clean up after it, with `{prefix} delete job,service,secret {job.name}`.")
    print(job.name)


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

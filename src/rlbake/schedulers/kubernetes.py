"""Kubernetes: an Indexed Job, the headless Service that names its head, and a Secret."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlbake import jinja
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.process import call, require
from rlbake.schedulers.job import SECONDS_TO_STOP, Job
from rlboot.specs.folders import CHECKPOINTS, MODEL, OUTPUT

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


def manifests(job: Job, options: Options, secrets: Mapping[str, str]) -> str:
    kept = {OUTPUT: job.name, CHECKPOINTS: f"{job.name}/checkpoints", MODEL: f"{job.name}/model"}
    results = [Mount(options.results, str(path), folder=folder) for path, folder in kept.items() if options.results]
    mounts = [*results, *options.mounts]
    cluster = {"RLBOOT_NODES": str(job.nodes), "RLBOOT_HEAD": f"{job.name}-0.{job.name}", "RLBOOT_JOB": job.name}
    gpu = f"{job.image.vendor or 'nvidia'}.com/gpu" if job.gpus else None
    return jinja.render(
        "jobs/kubernetes.yaml.j2",
        {"text": _yaml_text, "unexpanded": lambda text: text.replace("$", "$$")},  # or $(NAME) is filled in
        job=job,
        options=options,
        secrets=secrets,
        env={**cluster, "RLBOOT_OUTPUT": str(OUTPUT), **job.env},
        gpu=gpu,
        limits={**({gpu: str(job.gpus)} if gpu else {}), **options.resources},
        mounts=mounts,
        claims=list(dict.fromkeys(mount.claim for mount in mounts)),
        grace=SECONDS_TO_STOP,
    )


def launch(job: Job, options: Options) -> None:
    kubectl = require("kubectl", "Install it, or give the output of --dry-run to someone who has it.")
    text = manifests(job, options, job.secrets_with_a_token())
    # Not `apply`, which would copy the Secret into an annotation, and change a job of the same name.
    # The server's own trial comes first, since kubectl goes on to the next object when one fails.
    for flags in (["--dry-run=server"], []):
        if not (done := call([kubectl, "create", *flags, "--filename=-"], stdin=text)).ok:
            raise RlbakeError("kubectl did not create the job.", "Correct what it says above.", details=done.tail)
    there = f"kubectl{f' -n {options.namespace}' if options.namespace else ''}"
    say(
        f"Follow it with `{there} logs -f -l job-name={job.name},batch.kubernetes.io/job-completion-index=0 --tail=-1`."
    )
    say(f"Stop it, or clear up after it, with `{there} delete job,service,secret {job.name}`.")
    print(job.name)


def claim(given: str) -> str:
    if not re.fullmatch(_CLAIM, name := given.strip()):
        raise BadInputError(f"{name[:80]!r} is not a name in Kubernetes.", "Use lower case, digits, dots and hyphens.")
    return name


def mount(given: str) -> Mount:
    if not (parts := re.fullmatch(rf"({_CLAIM}):(/[^:]*?)(:ro|:rw)?", given.strip())):
        raise BadInputError(
            f"-v {given[:80]} is not CLAIM:DST.", "Name a PersistentVolumeClaim, as in -v data:/data:ro."
        )
    return Mount(parts[1], parts[3], read_only=parts[4] == ":ro")


def _yaml_text(text: str) -> str:
    """Always in quotes, since parsers differ on what y, 1e3 and 0o7 are. Python's escapes are all YAML's too."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'

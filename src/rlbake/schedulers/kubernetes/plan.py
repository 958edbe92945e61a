"""Create a Job, with its Secret and its Service."""

import json
from contextlib import suppress
from dataclasses import dataclass

from rlbake.console import say
from rlbake.errors import BadInputError, RefusedError
from rlbake.schedulers.base import Document, Handle
from rlbake.schedulers.job import JobSpec
from rlbake.schedulers.kubernetes import admission, manifests
from rlbake.schedulers.kubernetes.job import KubernetesJob
from rlbake.schedulers.kubernetes.kubectl import Kubectl, KubectlError
from rlboot.util.redaction import redacted_data


@dataclass(frozen=True)
class KubernetesPlan:
    job: JobSpec
    document: Document

    def text(self, document: Document) -> str:
        secrets = dict.fromkeys(self.job.secrets_with_a_token(), "")  # empty counts as unset, so it can be applied
        say(f"The Secret's values are left empty. Fill in {', '.join(secrets)} before you apply it.")
        return manifests.as_yaml([*manifests.companions(self._checked(document), secrets), redacted_data(document)])

    def submit(self, document: Document) -> tuple[Handle, str]:
        """Not `apply`, which would copy the Secret into an annotation, and change a job of the same name."""
        metadata, secrets = self._checked(document)["metadata"], self.job.secrets_with_a_token()
        name, kubectl = metadata["name"], Kubectl(metadata.get("namespace"))
        kubectl.command()
        # Under another name, since a finished job of this one is removed only once this is known to be good.
        trial = {**document, "metadata": {**metadata, "name": f"{name}-trial"}}
        _create(kubectl, [*manifests.companions(trial, secrets), trial], "--dry-run=server")
        if found := list(admission.obstacles(kubectl, document)):
            fix = "Correct that, or the flags. --patch can add what the namespace's rules ask for."
            raise RefusedError(
                "The job could never have all its pods, so it was not created.", fix, details="\n".join(found)
            )
        context = _current_context(kubectl)
        _free_the_name(kubectl, context, name)
        created = json.loads(_create(kubectl, [document], "--output=json") or json.dumps(document))
        try:
            _create(kubectl, manifests.companions(created, secrets))
        except BaseException:
            kubectl.run("delete", "job", name, "--wait=false")
            raise
        where, uid = created["metadata"].get("namespace", "default"), created["metadata"].get("uid", "")[:8]
        return Handle("kubernetes", (context, where, name, *[uid] * bool(uid))), name

    def _checked(self, document: Document) -> Document:
        with suppress(LookupError, TypeError):
            is_a_job = document["kind"] == "Job" and document["spec"]["template"]["spec"]["containers"][0]["image"]
            if is_a_job and document["metadata"]["name"] == self.job.name:
                return document
        fix = "It is merged into the Job, and a list in it replaces the whole list. Use --name for the name."
        raise BadInputError("The patch changes the Job's kind or name, or leaves it no container with an image.", fix)


def _create(kubectl: Kubectl, objects: list[Document], *flags: str) -> str:
    return kubectl.run("create", *flags, "--filename=-", stdin=manifests.as_yaml(objects))


def _current_context(kubectl: Kubectl) -> str:
    with suppress(KubectlError):  # inside a pod, there is none
        return kubectl.run("config", "current-context").strip()
    return ""


def _free_the_name(kubectl: Kubectl, context: str, name: str) -> None:
    if earlier := kubectl.get("job", name):
        status = KubernetesJob(context, earlier["metadata"]["namespace"], name).status()
        if status.exit_code is None or not manifests.MANAGED.items() <= earlier["metadata"].get("labels", {}).items():
            fix = f"Choose another --name, or wait for that job, or stop it: `rlbake stop {name}`."
            raise BadInputError(f"The namespace has a Job called {name} already, whose state is {status.state}.", fix)
        say(f"Replacing the earlier job of this name, which has {status.state}.")
    with suppress(KubectlError):  # if anything is left, `create` will say
        kubectl.run("delete", "job,service,secret", *manifests.ours_called(name), "--cascade=foreground")

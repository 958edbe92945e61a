"""Why a Job would never have all its pods. The server takes the Job regardless, and only its events would say."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from rlbake.console import say
from rlbake.schedulers.base import Document
from rlbake.schedulers.kubernetes.kubectl import Kubectl, KubectlError

_UNITS = {"m": 1e-3, "": 1} | {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
_UNITS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_POD_IS_REFUSED = re.compile(r'pods "[^"]*" is forbidden: (?!User )(.*)|The Pod "[^"]*" is invalid: (.*)', re.DOTALL)


def obstacles(kubectl: Kubectl, job: Document) -> Iterator[str]:
    """What the user has no right to look at is taken to be fine."""
    template, pods = job["spec"]["template"], job["spec"].get("parallelism", 1)
    yield from _refusal_of_a_pod(kubectl, template)
    with suppress(KubectlError):
        volumes = (volume.get("persistentVolumeClaim") for volume in template["spec"].get("volumes", ()))
        for claim in (each["claimName"] for each in volumes if each):
            if not kubectl.get("persistentvolumeclaim", claim):
                yield f'The PersistentVolumeClaim "{claim}" is not found in the namespace.'
    with suppress(KubectlError):
        for quota in kubectl.items("resourcequota"):
            yield from _over(quota, template["spec"]["containers"][0].get("resources", {}), pods)


def _refusal_of_a_pod(kubectl: Kubectl, template: Document) -> Iterator[str]:
    metadata = {**template.get("metadata", {}), "generateName": "rlbake-trial-"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    try:
        kubectl.run("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))
    except KubectlError as error:
        reason = "".join(next(iter(_POD_IS_REFUSED.findall(error.details)), ()))
        if reason.startswith("exceeded quota"):  # other jobs may end. Whether it could ever fit is asked below.
            say(f"warning: the job has to wait: {reason}", "yellow")
        elif reason:
            yield f"Its pods would be refused: {reason}"


def _over(quota: Document, resources: Document, pods: int) -> Iterator[str]:
    limits = resources.get("limits", {})
    requests = limits | resources.get("requests", {})
    each = {"pods": 1, "count/pods": 1, **{name: requests[name] for name in ("cpu", "memory") if name in requests}}
    each |= {
        f"{kind}.{name}": size
        for kind, sizes in {"requests": requests, "limits": limits}.items()
        for name, size in sizes.items()
    }
    applies = not quota["spec"].keys() & {"scopes", "scopeSelector"}
    for name, most in quota["spec"].get("hard", {}).items() if applies else ():
        if name in each and pods * _number(each[name]) > _number(most):
            yield f"The quota {quota['metadata']['name']} allows {name}={most}. The job needs {pods} x {each[name]}."


def _number(quantity: object) -> float:
    number, unit = re.findall(r"(.*?)([a-zA-Z]*)$", str(quantity))[0]
    return float(number) * _UNITS[unit]

"""The platforms that run jobs. base.py has the protocol, and this table finds a job by its handle."""

import re
from collections.abc import Callable

from rlbake.errors import BadInputError
from rlbake.schedulers.base import Handle, Scheduler
from rlbake.schedulers.kubernetes.job import KubernetesJob
from rlbake.schedulers.local import LocalJob
from rlbake.schedulers.sagemaker.job import SageMakerJob
from rlbake.schedulers.slurm.job import SlurmJob
from rlbake.schedulers.tractorun.job import TractorunJob

# Each with the form of its handles, and a pattern for their parts.
SCHEDULERS: dict[str, tuple[Callable[..., Scheduler], str, str]] = {
    "kubernetes": (KubernetesJob, "CONTEXT/NAMESPACE/NAME/UID", r"[^/]*(/\w[\w.-]*){2,3}"),
    "local": (LocalJob, "ID/FOLDER", r"\w+/.+"),
    "sagemaker": (SageMakerJob, "REGION/NAME", r"[\w-]+/[\w-]+"),
    "slurm": (SlurmJob, "ID/FOLDER", r"\d+(@[\w.-]+)?(/.+)?"),
    "tractorun": (TractorunJob, "PROXY/OPERATION", r"[^/]*/[\da-f-]+"),
}


def find(handle: Handle) -> Scheduler:
    if handle.scheduler not in SCHEDULERS:
        fix = f"A handle starts with one of {', '.join(SCHEDULERS)}, and `://`. `rlbake jobs` lists yours."
        raise BadInputError(f"{handle.scheduler[:80]!r} is neither a handle nor the name of a job from here.", fix)
    make, form, pattern = SCHEDULERS[handle.scheduler]
    if not re.fullmatch(pattern, str(handle).partition("://")[2]) or "\0" in "".join(handle.parts):
        raise BadInputError(f"{str(handle)[:200]} is not a whole handle.", f"Its form is {handle.scheduler}://{form}.")
    return make(*handle.parts)

"""Why an object does not get on, from its status and its events."""

from contextlib import suppress
from typing import Any

from rlbake.schedulers.kubernetes.kubectl import Kubectl, KubectlError


def why_it_waits(kubectl: Kubectl, pod: Any) -> str:
    unmet = [each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"]
    unmet += [each["state"].get("waiting", {}) for each in pod["status"].get("containerStatuses", ())]
    told = next((f"{each.get('reason')}: {each['message']}" for each in unmet if each.get("message")), None)
    return f"Pod {pod['metadata']['name']}: {told or last_warning(kubectl, pod) or 'it is starting.'}"


def last_warning(kubectl: Kubectl, about: Any) -> str:
    with suppress(KubectlError):
        selector = f"--field-selector=involvedObject.uid={about['metadata']['uid']},type=Warning"
        events = sorted(kubectl.items("events", selector), key=lambda each: each.get("lastTimestamp") or "")
        return "".join(f"{each['reason']}: {each['message']}" for each in events[-1:])
    return ""

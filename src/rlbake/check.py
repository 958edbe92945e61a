"""Run `rlboot check` in the image, with no network, and return its findings."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import docker
from docker.errors import APIError

from rlbake import daemon, sandbox
from rlbake.cluster import files
from rlbake.console import say
from rlbake.container_flags import Volume
from rlbake.errors import BadInputError, RefusedError
from rlbake.instances import Hardware
from rlboot.specs import check
from rlboot.specs.events import Checked
from rlboot.specs.findings import PROBLEM
from rlboot.util.records import decode

_LATER = "rlboot will check the job when it starts."


@dataclass(frozen=True)
class Request:
    image: str | None  # None if it is not on this machine
    command: Sequence[str]
    nodes: int
    hardware: Hardware
    env: Mapping[str, str] = field(default_factory=dict)
    volumes: Sequence[Volume] = ()


def run(client: docker.DockerClient, request: Request, *, as_submitted: bool = False) -> Checked:
    sizes = [
        f"--nodes={request.nodes}",
        f"--gpus={request.hardware.gpus}",
        f"--gpu-memory={request.hardware.mebibytes}",
    ]
    container = client.containers.create(
        request.image or "",
        ["rlboot", "check", "--json", *sizes, *["--only-trainers"] * as_submitted, "--", *request.command],
        environment={**request.env, "NVIDIA_VISIBLE_DEVICES": "void", check.SANDBOX: "1"},
        network_mode="none",
        mounts=sandbox.mounts(request.volumes),
    )
    try:
        sandbox.fill(container, request.volumes)
        if not as_submitted:
            files.copy_script([container], request.command, request.volumes)
        frames = container.attach(stream=True, demux=True)
        container.start()
        answer, stderr = (b"".join(filter(None, stream)) for stream in zip((b"", b""), *frames, strict=True))
        exit_code = container.wait()["StatusCode"]
    finally:
        container.remove(force=True, v=True)
    try:
        return decode(Checked, json.loads(answer))
    except ValueError:
        reason = stderr.decode(errors="replace").strip().removeprefix("rlboot: ")[-600:]
        if exit_code == BadInputError.exit_code:
            raise BadInputError("The image's rlboot would refuse this job.", reason) from None
        return check.unchecked(f"The image's rlboot returned no result. {reason}".strip(), "Build the image again.")


def before_submitting(request: Request, *, mounts_its_code: bool) -> None:
    result = check.unchecked("The image cannot be run on this machine.", _LATER)
    if request.image:
        with suppress(APIError):
            env = {**request.env, check.SUPPLIER: "the mounted code" * mounts_its_code}
            result = run(daemon.connect(), replace(request, env=env), as_submitted=True)
    if mounts_its_code and any(each.check == check.COMMAND for each in result.findings):
        result = check.unchecked("The job's code is not in the image.", _LATER)
    findings = result.findings
    if problems := [each for each in findings if each.kind == PROBLEM]:
        names = ",".join(dict.fromkeys(each.check for each in problems))
        can_be_skipped = all(each.check not in ("", check.COMMAND) for each in problems)
        fix = f"Correct the above, or pass {f'-e RLBOOT_SKIP={names}' if can_be_skipped else '--no-check'}."
        raise RefusedError("The job cannot work, so it was not submitted.", fix, details="\n".join(map(str, findings)))
    for finding in findings:
        say(str(finding))

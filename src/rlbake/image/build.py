"""Build an image."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from rlbake import daemon
from rlbake.console import err, say
from rlbake.errors import RlbakeError
from rlbake.image import base, buildkit, context
from rlbake.image.extras import Extras
from rlbake.image.network import HostNetwork
from rlbake.image.progress import Progress
from rlbake.image.targets import Target
from rlbake.process import call


@dataclass(frozen=True)
class Built:
    tags: list[str]
    size: int


def build(target: Target, extras: Extras, tags: Sequence[str], *, use_cache: bool, verbose: bool) -> Built:
    client = daemon.connect()
    network = HostNetwork.detect()
    with tempfile.TemporaryDirectory() as staged, tempfile.TemporaryDirectory() as secrets:
        context.stage(target, extras, Path(staged))
        builder = buildkit.ensure()
        base_image = base.ensure(client, target.base, buildkit.docker_program(), network)
        inputs = context.digest(Path(staged), client.images.get(base_image).id or "")
        all_tags = [*(tags or [f"{target.repository}:latest"]), f"{target.repository}:{inputs}"]
        command = [
            *builder.command,
            "--progress=plain",
            f"--platform={base.PLATFORM}",
            "--network=host",  # so that steps reach what the host reaches, a proxy on loopback included
            *([] if use_cache else ["--no-cache"]),
            f"--build-arg=BASE={base_image}",
            f"--build-arg=INPUTS={inputs}",
            *(f"--secret=id={name},src={path}" for name, path in network.write_secrets(Path(secrets)).items()),
            *(f"--tag={tag}" for tag in all_tags),
            staged,
        ]
        say(f"Building {target.name} on {base_image} with `{builder.description}`")
        _run(command, network, verbose=verbose)
    return Built(all_tags, client.images.get(all_tags[0]).attrs["Size"])


def _run(command: list[str], network: HostNetwork, *, verbose: bool) -> None:
    progress = Progress()
    with err.status("starting") as status:

        def show(raw: str) -> None:
            line = network.redact(raw)
            finished_step = progress.read(line)
            if verbose or finished_step:
                err.print(line if verbose else finished_step)
            if step := progress.current:
                latest = f"  {step.output[-1]}" if step.output else ""
                status.update(Text.assemble(step.title, (latest, "dim"), no_wrap=True, overflow="ellipsis"))

        done = call(command, env=buildkit.ENVIRONMENT, on_line=show)
    if done.ok:
        return
    fix = "Nothing was tagged. Correct the error above and build again: finished steps are cached."
    if step := progress.failed:
        raise RlbakeError(f"The build failed at: {step.title}", fix, details="\n".join(step.output))
    raise RlbakeError("The build failed.", fix, details=network.redact(done.tail))

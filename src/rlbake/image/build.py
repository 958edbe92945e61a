"""Build an image."""

import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import docker
from docker.models.images import Image
from docker.utils import parse_repository_tag
from rich.text import Text

from rlbake import daemon
from rlbake.console import err, say
from rlbake.errors import RlbakeError
from rlbake.image import base, buildkit, context, render, staged, targets, top_layers
from rlbake.image.extras import Extras
from rlbake.image.network import HostNetwork
from rlbake.image.progress import Progress
from rlbake.image.targets import Target
from rlbake.process import call


@dataclass(frozen=True)
class Built:
    tags: list[str]
    size: int


@dataclass(frozen=True)
class Options:
    tags: Sequence[str] = ()
    use_cache: bool = True
    verbose: bool = False


def build(target: Target, extras: Extras, options: Options) -> Built:
    client = daemon.connect()
    network = HostNetwork.detect(with_hub=bool(staged.downloads(extras)))
    network = network.adding(target.stack.indexes if target.stack else {})
    with tempfile.TemporaryDirectory() as scratch:
        folder, code = Path(scratch, "context"), Path(scratch, "code")
        context.stage(target, extras, folder)
        if extras.src:
            context.stage_code(extras, code)
        images = {
            "BASE": base.ensure(client, extras.base or target.base, network),
            "TOOLS": base.ensure(client, targets.tools().base, network),
        }
        task = Build(client, folder, target.name, images, network)
        options, stack = replace(options, tags=options.tags or [f"{target.repository}:latest"]), task.inputs()
        inputs = context.digest(code, stack) if extras.src else stack
        if extras.base or not top_layers.is_worthwhile(client):  # another base may have laid out /opt in its own way
            if extras.src:
                context.include_code(code, render.dockerfile(target, extras), folder)
            return task.run(inputs, options)
        if not (image := task.built_before(inputs, options)):
            if not (image := task.built_before(stack, options)):
                context.finish(render.dockerfile(target, replace(extras, src=None), packs_rlboot=True), folder)
                image = task.run_and_load_rlboot(stack, options)
            image = top_layers.add_code(client, image, code, inputs) if extras.src else image
        tags = [*options.tags, task.tag_of(inputs)]
        for tag in tags:
            image.tag(*parse_repository_tag(tag))
        return Built(tags, image.attrs["Size"])


def from_context(
    client: docker.DockerClient, folder: Path, name: str, images: dict[str, str], network: HostNetwork, options: Options
) -> Built:
    task = Build(client, folder, name, images, network)
    return task.run(task.inputs(), options)


@dataclass(frozen=True)
class Build:
    """A staged context, for BuildKit."""

    client: docker.DockerClient
    folder: Path
    name: str
    images: dict[str, str]  # the Dockerfile's arguments that name local images, BASE among them
    network: HostNetwork

    @cached_property
    def builder(self) -> buildkit.BuildClient:
        return buildkit.ensure()

    def inputs(self) -> str:
        return context.digest(self.folder, self.client.images.get(self.images["BASE"]).id or "")

    def tag_of(self, inputs: str) -> str:
        return f"rlbake-{self.name}:{inputs}"

    def built_before(self, inputs: str, options: Options) -> Image | None:
        return daemon.local_image(self.client, self.tag_of(inputs)) if options.use_cache else None

    def run(self, inputs: str, options: Options) -> Built:
        tags = [*options.tags, self.tag_of(inputs)]
        self._solve(inputs, options, Progress(), *(f"--tag={tag}" for tag in tags))
        return Built(tags, self.client.images.get(tags[0]).attrs["Size"])

    def run_and_load_rlboot(self, inputs: str, options: Options) -> Image:
        """For a Dockerfile that packs rlboot's layer. That comes first, since it needs every proof to pass."""
        below = self.tag_of(f"without-rlboot-{secrets.token_hex(4)}")
        with tempfile.TemporaryDirectory() as out:
            self._solve(inputs, options, Progress(), "--target=rlboot-layer", f"--output={out}")
            self._solve(inputs, replace(options, use_cache=True), Progress(is_a_sequel=True), f"--tag={below}")
            try:
                layer = Path(out, "layer.tar")
                image = top_layers.add(self.client, self.client.images.get(below), layer, "RUN /install-rlboot", inputs)
            finally:
                self.client.images.remove(below)
        image.tag(*parse_repository_tag(self.tag_of(inputs)))
        return image

    def _solve(self, inputs: str, options: Options, progress: Progress, *output: str) -> None:
        user = self.client.images.get(self.images["BASE"]).attrs["Config"].get("User")
        arguments = {**self.images, "BASE_USER": user or "0", "INPUTS": inputs}
        with tempfile.TemporaryDirectory() as private:
            files = self.network.write_secrets(Path(private))
            command = [
                *self.builder.command,
                "--progress=plain",
                f"--platform={daemon.PLATFORM}",
                "--network=host",  # so that steps reach what the host reaches, a proxy on loopback included
                *([] if options.use_cache else ["--no-cache"]),
                *(f"--build-arg={argument}={value}" for argument, value in arguments.items()),
                *(f"--secret=id={secret},src={path}" for secret, path in files.items()),
                *output,
                str(self.folder),
            ]
            if not progress.is_a_sequel:
                say(f"Building {self.name} on {self.images['BASE']} with `{self.builder.description}`")
            _run(command, self.network, progress, verbose=options.verbose)


def _run(command: list[str], network: HostNetwork, progress: Progress, *, verbose: bool) -> None:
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
    for warning in progress.warnings:
        say(f"warning: {warning}", "yellow")
    if done.ok:
        return
    fix = "Nothing was tagged. Correct the error above and build again: finished steps are cached."
    if step := progress.failed:
        raise RlbakeError(f"The build failed at: {step.title}", fix, details="\n".join(step.output))
    raise RlbakeError("The build failed.", fix, details=network.redact(done.tail))

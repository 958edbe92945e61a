"""The flags that every platform's command has, and the job that they make."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rlbake import check, schedulers
from rlbake.cli import config, following, values
from rlbake.console import say
from rlbake.container_flags import environment
from rlbake.errors import BadInputError
from rlbake.instances import Hardware
from rlbake.schedulers.base import Document, Plan
from rlbake.schedulers.image import Launchable, launchable
from rlbake.schedulers.job import JobSpec, fresh_name
from rlbake.schedulers.patch import merged, read_patch
from rlboot.platforms.base import MOST_NODES
from rlboot.specs.folders import CODE
from rlboot.util.redaction import is_secret, redacted, redacted_data, secrets_in

_GPUS_IN_A_DRY_RUN = 8

_PATCH = values.Parsed("file", read_patch, "file")

_FLAGS = (
    click.argument("image", type=values.TARGET_OR_IMAGE, required=False),
    click.argument("job", metavar="[-- CMD...]", nargs=-1),
    click.option("-n", "--nodes", type=click.IntRange(1, MOST_NODES), default=1, metavar="N", help="How many nodes."),
    click.option("--name", type=values.JOB_NAME, help="The job's name. [rlbake-DATE-TIME-…]"),
    click.option("--time-limit", type=values.DURATION, default="24h", show_default=True, help="As in 90m or 2d12h."),
    values.RESTARTS,
    click.option("-e", "--env", multiple=True, metavar="KEY[=VALUE]", help="Set a variable. KEY alone is a secret."),
    click.option("--rehearse/--no-rehearse", help="Run the job on CPUs."),
    click.option("--check/--no-check", default=True, help="First run `rlbake check`, if the job is a trainer. [check]"),
    click.option("--patch", type=_PATCH, multiple=True, help="JSON or YAML, to merge into what is sent."),
    click.option("--json", "as_json", is_flag=True, help='Print {"job": HANDLE}. Any log then goes to stderr.'),
    click.option("--dry-run", is_flag=True, help="Print what would be sent, and send nothing."),
)
gpus = click.option("--gpus", type=click.IntRange(0, 64), metavar="G", help="How many GPUs on each node.")
gpu_vendor = click.option(
    "--gpu-vendor",
    type=click.Choice(["nvidia", "amd"], case_sensitive=False),
    help="Needed only if the image is not on this machine. [nvidia]",
)


@dataclass(frozen=True)
class SubmitArgs:
    image: str
    job: tuple[str, ...]
    nodes: int
    name: str | None
    time_limit: int
    restarts: int | None
    env: tuple[str, ...]
    rehearse: bool
    checks_first: bool
    patch: tuple[Document, ...]
    as_json: bool
    dry_run: bool
    wait: bool

    def launchable(self, **options: Any) -> Launchable:
        return launchable(config.resolve_image(self.image), must_be_pushed=not self.dry_run, **options)

    def to_job(self, image: Launchable, gpus: int | None) -> JobSpec:
        variables = environment(self.env) | ({"RLBOOT_REHEARSE": "1"} if self.rehearse else {})
        variables |= values.restarts_as_a_variable(self.restarts)
        from_the_shell = {text.strip() for text in self.env if "=" not in text}
        secrets = {
            name: value
            for name, value in variables.items()
            if name in from_the_shell or is_secret(name, value) or redacted(value) != value
        }
        plain = {name: value for name, value in variables.items() if name not in secrets}
        command = _as_shown(self.job, secrets) if self.dry_run else self.job
        if not (self.job or self.dry_run or variables.get("TRAIN_SCRIPT")):
            raise BadInputError("There is no job to run.", "Put its command last, as in `-- grpo.sh`.")
        if gpus is None:
            gpus = self._default_gpus() if image.vendor and not self.rehearse else 0
        return JobSpec(self.name or fresh_name(), image, command, self.nodes, gpus, self.time_limit, plain, secrets)

    def check(
        self,
        job: JobSpec,
        hardware: Hardware | None,
        env: Mapping[str, str] | None = None,
        mounts: Iterable[Path | str] = (),
    ) -> None:
        """`env` is what the platform adds to the job's own, and `mounts` where it puts files that the image lacks."""
        if self.checks_first and hardware and hardware.gpus and job.image.trainer and not self.rehearse:
            variables = {**(env or {}), **job.env, **job.secrets}
            request = check.Request(job.image.local, self.job, job.nodes, hardware, variables)
            near_the_code = [path for path in mounts if CODE.is_relative_to(path) or Path(path).is_relative_to(CODE)]
            check.before_submitting(request, mounts_its_code=bool(near_the_code))

    def send(self, job: JobSpec, plan: Plan, *, log_is_the_output: bool = False) -> int:
        """With --wait, stdout has either the job's log, or its name in the scheduler's own tools."""
        document = functools.reduce(merged, self.patch, plan.document)
        if self.dry_run:
            click.echo(plan.text(document), nl=False)
            return 0
        handle, known_as = plan.submit(document)
        shows_the_log = self.wait and log_is_the_output and not self.as_json
        following.started(handle, job.name, None if shows_the_log else known_as, as_json=self.as_json)
        if not self.wait:
            return 0
        log = sys.stdout if shows_the_log else sys.stderr
        following.announce(ended := following.watch(handle, schedulers.find(handle), log), job.name)
        return ended.exit_code or 0

    def _default_gpus(self) -> int:
        if not self.dry_run:
            raise BadInputError("The number of GPUs per node is not set.", "Pass --gpus, or --rehearse to use none.")
        say(f"No --gpus was given, so the dry run assumes {_GPUS_IN_A_DRY_RUN} per node.")
        return _GPUS_IN_A_DRY_RUN


def _as_shown(command: tuple[str, ...], secrets: Mapping[str, str]) -> tuple[str, ...]:
    shown = tuple(redacted_data(command, secrets_in(secrets, whatever_the_name=True)))
    if shown != command:
        say("The command holds a secret, which is hidden here. A real job would show it to others: pass it with -e.")
    return shown


def flags(*, waits: bool) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Add the shared flags, which the function gets as one SubmitArgs before its own."""
    meaning = f"Follow the log, and exit with the job's code. [{'wait' if waits else 'no-wait'}]"

    def decorate(function: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(function)
        def with_args(**given: Any) -> int:
            given["checks_first"] = given.pop("check")
            return function(SubmitArgs(**{name: given.pop(name) for name in SubmitArgs.__annotations__}), **given)

        decorated: Callable[..., int] = with_args
        for flag in reversed((*_FLAGS, click.option("--wait/--no-wait", default=waits, help=meaning))):
            decorated = flag(decorated)
        return decorated

    return decorate

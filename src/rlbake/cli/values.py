"""The types of flag values. rlbake.toml is parsed with the same types."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import click
from click.shell_completion import CompletionItem

from rlbake import container_flags, instances
from rlbake.errors import BadInputError
from rlbake.image import targets
from rlbake.image.extras import checkout, datasets, models, packages
from rlbake.image.stack.project import StackFile
from rlbake.paths import user_path
from rlbake.registry import names
from rlbake.schedulers import job

Completions = Callable[[], Iterable[str]]


class Parsed(click.ParamType[Any]):
    """`parse` raises BadInputError, uses no network, and returns only absolute paths."""

    def __init__(
        self, name: str, parse: Callable[[str], object], completions: Completions | Literal["dir", "file"] = tuple
    ) -> None:
        """`completions` is what Tab completes to."""
        self.name, self._parse, self._completions = name, parse, completions

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        if isinstance(self._completions, str):
            return [CompletionItem(incomplete, type=self._completions)]
        return [CompletionItem(word) for word in self._completions() if word.startswith(incomplete)]

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._parse(value) if isinstance(value, str) else value


def _code_folder(text: str) -> Path:
    if not (text and user_path(text).is_dir()):
        raise BadInputError(f"--src {text or repr(text)} is not a folder.", "Name the folder that holds your code.")
    return user_path(text).absolute()


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name and value):
        raise BadInputError(f"{text[:80]!r} is not NAME=VALUE.", "Give both a name and a value.")
    return name, value


TARGET = Parsed("target", targets.find, targets.spellings)
TARGET_OR_IMAGE = Parsed("image", str, targets.spellings)
STACK = Parsed("file", StackFile.existing, "file")
TAG = Parsed("name", names.checked_name)
IMAGE = Parsed("image", names.checked_reference)
CODE = Parsed("dir", _code_folder, "dir")
OUT = Parsed("dir", lambda text: user_path(text).absolute() if text else None, "dir")
REQUIREMENT = Parsed("req", packages.requirement)
WHEEL = Parsed("wheel", packages.flash_attn_wheel, "file")
VERL = Parsed("path|git@ref", checkout.parse, "dir")
MODEL = Parsed("id[@rev]|dir", models.parse, "dir")
DATASET = Parsed("name|path", datasets.parse, "file")
VOLUME = Parsed("src:dst[:ro]", container_flags.volume, "file")
REMOTE_VOLUME = Parsed("src:dst[:ro]", lambda text: container_flags.volume(text, must_exist=False))
REGISTRY = Parsed("host", names.checked_registry)
REPOSITORY = Parsed("name", names.checked_repository)
BARE_TAG = Parsed("tag", names.checked_tag)
JOB_NAME = Parsed("name", job.checked_name)
DURATION = Parsed("time", job.seconds_in)
PAIR = Parsed("name=value", _pair)
INSTANCE = Parsed(
    "type", instances.find, lambda: [prefix + name for prefix in ("ml.", "") for name in instances.INSTANCES]
)
RESTARTS = click.option(
    "--restarts",
    type=click.IntRange(0, 30),  # SageMaker's limit
    metavar="N",
    help="How often to try again after a lost node, or a fault that is not the job's own. [0]",
)


def restarts_as_a_variable(restarts: int | None) -> dict[str, str]:
    return {} if restarts is None else {"RLBOOT_RESTARTS": str(restarts)}

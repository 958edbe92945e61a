"""The description of a job that all platforms share."""

import math
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from rlbake.errors import BadInputError
from rlbake.schedulers.image import STOP_TIMEOUT, Launchable
from rlboot.specs.settings import SHUTDOWN_SECONDS, Settings
from rlboot.specs.verdict import UsageError

RLBOOT = "/opt/rlbake/bin/rlboot"  # for a runtime that ignores the image's entrypoint

_MAX_NAME_LENGTH = 52  # Kubernetes adds a suffix, and a host name has at most 63 characters
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class JobSpec:
    name: str
    image: Launchable
    command: Sequence[str]
    nodes: int = 1
    gpus: int = 0  # on each node
    seconds: int = 86400
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)  # never in a plan that is printed

    def __post_init__(self) -> None:
        for name in (*self.env, *self.secrets):
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise BadInputError(
                    f"-e {name!r} is not a valid variable name.", "Use letters, digits and underscores."
                )
        texts = {f"Argument {n} of the command": word for n, word in enumerate(self.command, 1)}
        for label, text in (texts | {**self.env, **self.secrets}).items():
            if re.search("[\0\ud800-\udfff]", text):
                raise BadInputError(f"{label} contains a NUL, or bytes that are not UTF-8.", "Remove them.")

    @property
    def settings(self) -> Settings:
        """rlboot's, as far as the job's own variables set them."""
        return settings_in({**self.env, **self.secrets})

    def grace_seconds(self, inherited: str | None = None) -> int:
        """The time needed between SIGTERM and SIGKILL. `inherited` is a stop timeout that the platform passes on."""
        text = {**self.env, **self.secrets}.get(STOP_TIMEOUT, self.image.stop_timeout or inherited or "")
        return math.ceil(settings_in({STOP_TIMEOUT: text}).stop_timeout) + SHUTDOWN_SECONDS

    def secrets_with_a_token(self) -> dict[str, str]:
        return {"RLBOOT_TOKEN": secrets.token_hex(32), **self.secrets}


def settings_in(variables: Mapping[str, str]) -> Settings:
    try:
        return Settings.read(variables)
    except UsageError as error:
        raise BadInputError(error.verdict.message, error.verdict.fix) from error


def without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def fresh_name() -> str:
    return f"rlbake-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def checked_name(given: str) -> str:
    """A job name that every platform accepts."""
    name = given.strip().lower()
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        fix = f"Use up to {_MAX_NAME_LENGTH} letters, digits and hyphens, with a letter first."
        raise BadInputError(f"--name {given[:80]!r} is not a valid job name.", fix)
    return name


def seconds_in(given: str) -> int:
    text = given.lower().replace(" ", "")
    parts = re.findall(r"([0-9]{1,7}(?:\.[0-9]+)?)([dhms])", text)
    seconds = round(sum(float(number) * _UNITS[unit] for number, unit in parts))
    if "".join(map("".join, parts)) != text or seconds < 1:
        raise BadInputError(f"{given[:80]!r} is not a duration.", "Write one such as 90m, 12h or 2d12h.")
    return seconds

"""Read the values of the -e and -v flags."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rlbake.errors import BadInputError
from rlbake.paths import user_path
from rlboot.util.redaction import is_secret, remember, secrets_in

_USUAL_NAME = re.compile(r"[A-Z][A-Z\d]{0,11}(_[A-Z\d]{1,15})*|[a-z]+_proxy")
_SET_BY_FLAGS = {
    "RLBOOT_NODES": "--nodes",
    "RLBOOT_RANK": "--nodes",
    "RLBOOT_HEAD": "--nodes",
    "RLBOOT_OUTPUT": "--out, or on Kubernetes --results,",
}


@dataclass(frozen=True)
class Volume:
    source: Path
    destination: Path
    read_only: bool


def environment(assignments: Iterable[str]) -> dict[str, str]:
    """KEY=VALUE sets a variable. KEY alone takes this shell's value, which keeps a secret off the command line."""
    env = {}
    for number, assignment in enumerate(assignments, 1):
        key, equals, value = assignment.partition("=")
        key = key.strip()
        is_a_secret = assignment in secrets_in(os.environ) or is_secret("", key)
        is_unknown = not equals and key not in os.environ
        if len(key.split()) != 1 or is_a_secret or (is_unknown and not _USUAL_NAME.fullmatch(key)):
            raise BadInputError(
                f"-e number {number} needs a variable name, with a value here or in this shell."
                " What it has is not shown, since it may be a secret.",
                "Write -e KEY=VALUE, or -e KEY with no $ before it.",
            )
        if key in _SET_BY_FLAGS:
            raise BadInputError(f"rlbake sets {key} itself.", f"Use {_SET_BY_FLAGS[key]} instead.")
        if is_unknown:
            raise BadInputError(f"-e {key} has no value, and this shell has no {key}.", f"Write -e {key}=VALUE.")
        env[key] = value if equals else os.environ[key]
    remember(env)
    return env


def volume(text: str, *, must_exist: bool = True) -> Volume:
    paths, _, mode = text.rpartition(":")
    if mode.strip().lower() not in ("ro", "rw"):
        paths, mode = text, "rw"
    source, _, destination = paths.rpartition(":")
    if not source or not destination.strip().startswith("/"):
        raise BadInputError(f"-v {text} is not SRC:DST.", "DST is an absolute path, as in -v ./data:/data:ro.")
    path = user_path(source).resolve()
    if must_exist and not path.exists():
        raise BadInputError(f"-v {text}: {path} does not exist.", "Create it, or correct the path.")
    return Volume(path, Path(destination.strip()), read_only=mode.strip().lower() == "ro")

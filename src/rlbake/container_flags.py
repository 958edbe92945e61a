"""Read the values of the -e and -v flags."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rlbake.errors import BadInputError
from rlbake.paths import user_path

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
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key = key.strip()
        if not key or any(character.isspace() for character in key):
            raise BadInputError(f"-e needs a variable name, not {key!r}.", "Write -e KEY=VALUE, or -e KEY.")
        if key in _SET_BY_FLAGS:
            raise BadInputError(f"rlbake sets {key} itself.", f"Use {_SET_BY_FLAGS[key]} instead.")
        if not equals and key not in os.environ:
            raise BadInputError(f"-e {key} has no value, and this shell has no {key}.", f"Write -e {key}=VALUE.")
        env[key] = value if equals else os.environ[key]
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

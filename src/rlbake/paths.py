"""Where rlbake's own files are, and the user's."""

import os
import re
from pathlib import Path

from rlbake.errors import BadInputError
from rltrain.data import DataError, files

_PACKAGE = Path(__file__).resolve().parent

# The folder that holds templates/, images/, scripts/, simulator/ and entrypoint/: in the wheel, or the checkout.
ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[1]


def tool_cache() -> Path:
    """The folder for tools that rlbake fetched for itself."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rlbake"


def user_path(text: str) -> Path:
    """With `~` expanded, which a shell does not do inside `--flag=~/x`. An unknown `~name` stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def plain_name(name: str) -> str:
    """A version of a file name that needs no quoting in a Dockerfile, a list of paths or a trainer's settings."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "unnamed"


def read_text(path: Path) -> str:
    try:
        return files.read_text(path)
    except DataError as error:
        raise BadInputError(error.cause, error.fix) from error

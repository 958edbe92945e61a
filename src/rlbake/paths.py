"""Where rlbake's own files are, and the user's."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# The folder that holds templates/, images/, scripts/ and entrypoint/: in the wheel, or the checkout.
ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[1]


def tool_cache() -> Path:
    """The folder for tools that rlbake fetched for itself."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rlbake"


def user_path(text: str) -> Path:
    """With `~` expanded, which a shell does not do inside `--flag=~/x`. An unknown `~name` stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111

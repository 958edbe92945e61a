"""The programs that a push may need. Each is one file, and is fetched once."""

import tempfile
from contextlib import suppress
from pathlib import Path

from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.paths import tool_cache

_VERSIONS = {"syft": "1.44.0", "oras": "1.2.3"}


def program(name: str) -> Path:
    prefix = tool_cache() / f"{name}-{_VERSIONS[name]}"
    if not prefix.exists():
        say(f"Fetching {name} from conda-forge into {prefix}")
        try:
            _install(f"{name} =={_VERSIONS[name]}", prefix)
        except OSError as error:
            fix = "Set XDG_CACHE_HOME to a folder that you can write in."
            raise RlbakeError(f"Could not install {name} into {prefix}: {error.strerror}.", fix) from error
    return prefix / "bin" / name


def _install(spec: str, prefix: Path) -> None:
    """By a rename, so that an install that was cut short is never used."""
    from rlbake.image import conda  # it imports rattler, which is slow

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        conda.install_on_host(spec, installed := Path(scratch, "prefix"))
        with suppress(OSError):  # another push was first
            installed.rename(prefix)

"""What a user adds to a target: packages and code."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from docker.utils.build import PatternMatcher
from packaging.requirements import InvalidRequirement, Requirement

from rlbake.errors import BadInputError

# Never copied, whatever .dockerignore says.
_PRIVATE = re.compile(r"\.(git|git-credentials|aws|ssh|docker|kube|netrc|pypirc|env(\..*)?)|id_(rsa|ecdsa|ed25519)")
# Left out unless .dockerignore asks for them.
_CLUTTER = ["**/__pycache__", "**/.venv", "**/.nox", "**/.tox", "**/.*_cache"]


@dataclass(frozen=True)
class Extras:
    pip: tuple[str, ...] = ()
    src: Path | None = None

    @classmethod
    def checked(cls, pip: Iterable[str], src: Path | None) -> "Extras":
        if src is not None and not src.is_dir():
            raise BadInputError(f"--src {src} is not a folder.", "Name the folder that holds your code.")
        return cls(tuple(map(_requirement, pip)), src)


def source_files(src: Path) -> list[str]:
    """The paths under `src` that belong in an image, folders included."""
    ignore_file = src / ".dockerignore"
    try:
        lines = _read_text(ignore_file).splitlines() if ignore_file.is_file() else []
        own = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
        paths = PatternMatcher([*_CLUTTER, *own]).walk(os.fspath(src))
        return sorted(path for path in paths if not any(map(_PRIVATE.fullmatch, Path(path).parts)))
    except OSError as error:
        raise BadInputError(
            f"Cannot read {error.filename}: {error.strerror}.", f"Make it readable, or list it in {ignore_file}."
        ) from error


def _read_text(path: Path) -> str:
    content = path.read_bytes()
    # PowerShell's `>` writes UTF-16.
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def _requirement(given: str) -> str:
    text = given.strip()
    is_url = text.startswith(("git+", "https://", "http://"))
    try:
        url = urlsplit(text if is_url else Requirement(text).url or "")
    except (InvalidRequirement, ValueError):
        url = None
    if url is None or not text.isprintable():
        raise BadInputError(
            f"--pip {text!r} is not a requirement." if "@" not in text else "A --pip value is not a requirement.",
            "Give each package its own flag, as in --pip 'math-verify>=0.5' --pip 'NAME @ git+https://HOST/REPO'.",
        )
    if url.password or (url.username and url.scheme.endswith(("http", "https"))):
        raise BadInputError(
            f"The --pip URL on {url.hostname} holds credentials, which would stay in the image.",
            "Put them in ~/.netrc: the build reads that as a secret.",
        )
    return text

"""What a user adds to a target: packages and code."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from rlbake.errors import BadInputError
from rlbake.paths import user_path


@dataclass(frozen=True)
class Extras:
    pip: tuple[str, ...] = ()
    src: Path | None = None

    @classmethod
    def checked(cls, pip: Iterable[str], src: str | None) -> "Extras":
        if src is not None and not (src and user_path(src).is_dir()):
            raise BadInputError(f"--src {src or repr(src)} is not a folder.", "Name the folder that holds your code.")
        return cls(tuple(map(_requirement, pip)), user_path(src) if src else None)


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
    if url.password or url.query or (url.username and url.scheme.endswith(("http", "https"))):
        raise BadInputError(
            f"The --pip URL on {url.hostname} holds credentials or a query, which would stay in the image.",
            "Put credentials in ~/.netrc, which the build reads as a secret.",
        )
    return text

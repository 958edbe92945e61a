"""`--pip` and `--flash-attn`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import SplitResult, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from rlbake.errors import BadInputError
from rlbake.paths import user_path

_URL_STARTS = ("git+", "https://", "http://")
_FILE_ENDINGS = (".txt", ".in", ".lock", ".toml", ".cfg", ".yml", ".whl", ".tar.gz", ".tgz", ".zip")


@dataclass(frozen=True)
class Wheel:
    file: Path | None
    url: str | None

    def requirement(self, folder: str) -> str:
        """What to install, in a build that has the user's files in `folder`."""
        return f"{folder}/{self.file.name}" if self.file else str(self.url)


def requirement(given: str) -> str:
    text = given.strip()
    try:
        url = urlsplit(text if text.startswith(_URL_STARTS) else Requirement(text).url or "")
    except (InvalidRequirement, ValueError):
        url = None
    if url is None or not text.isprintable():
        raise BadInputError(
            f"--pip {text!r} is not a requirement." if "@" not in text else "A --pip value is not a requirement.",
            "Give each package its own flag, as in --pip 'math-verify>=0.5' --pip 'NAME @ git+https://HOST/REPO'.",
        )
    refuse_credentials(url, "--pip")
    # Packages have names such as ruamel.yaml too, so other endings count only if there is such a file.
    if not url.scheme and (text.lower().endswith(_FILE_ENDINGS) or ("." in text and os.path.isfile(text))):  # noqa: PTH113
        raise BadInputError(f"--pip {text} names a file.", "Name each package, or give its URL.")
    return text


def name_of(text: str) -> str | None:
    """The package's name, or None for a bare URL."""
    return None if text.startswith(_URL_STARTS) else canonicalize_name(Requirement(text).name)


def flash_attn_wheel(given: str) -> Wheel:
    text = given.strip()
    fix = "Give the path or URL of a flash_attn-….whl built for the image's Python, torch and CUDA."
    is_url = text.startswith(("https://", "http://"))
    try:
        url = urlsplit(text if is_url else "")
        refuse_credentials(url, "--flash-attn")
        package = parse_wheel_filename(PurePosixPath(unquote(url.path) if is_url else text).name)[0]
    except (InvalidWheelFilename, ValueError):
        package = None
    if package != "flash-attn" or not text.isprintable():
        raise BadInputError("--flash-attn does not name a wheel of flash-attn.", fix)
    if not is_url and not user_path(text).is_file():
        raise BadInputError(f"--flash-attn {text} is not a file.", fix)
    return Wheel(None, text) if is_url else Wheel(user_path(text).absolute(), None)


def refuse_credentials(url: SplitResult, flag: str) -> None:
    is_truncated = not re.fullmatch(r"(\[.*\]|[^:]*)(:\d*)?", url.netloc.rpartition("@")[2])  # by a / in a password
    if url.password or url.query or is_truncated or (url.username and url.scheme.endswith(("http", "https"))):
        raise BadInputError(
            f"The {flag} URL contains credentials or a query, which others could then read.",
            "Put credentials in ~/.netrc, which never reaches the image.",
        )

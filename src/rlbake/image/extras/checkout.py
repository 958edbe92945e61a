"""`--verl`: the user's own verl, from a folder or from git. The host's git fetches it, with the user's credentials."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image.extras.packages import refuse_credentials
from rlbake.paths import user_path
from rlbake.process import Finished, call

# A URL, or ssh's USER@HOST:PATH. The first @ after the host starts the ref, which may have slashes of its own.
_REMOTE = re.compile(r"(?:git\+)?(\w+://[^/]*/[^@]+|(?:\w[\w.-]*@)?\w[\w.-]*:(?!//)[^@]+)(?:@([^-\s]\S*))?")
_USAGE = "Give a checkout's folder, or GIT@REF as in https://github.com/verl-project/verl@main."


@dataclass(frozen=True)
class Checkout:
    folder: Path
    commit: str | None  # it ends in -dirty when the folder differs from it

    def fetch(self, scratch: Path) -> "Checkout":
        return self


@dataclass(frozen=True)
class Remote:
    repository: str
    ref: str

    def fetch(self, scratch: Path) -> Checkout:
        folder = scratch / "verl"
        folder.mkdir()
        say(f"Fetching {self.ref} of {self.repository}")
        _git(folder, "init", "--quiet")
        fetched, wanted = _git(folder, "fetch", "--quiet", "--depth=1", "--", self.repository, self.ref), "FETCH_HEAD"
        if not fetched.ok and re.fullmatch(r"[0-9a-fA-F]{4,40}", self.ref):  # a server cannot resolve a short hash
            fetched, wanted = (
                _git(folder, "fetch", "--quiet", "--", self.repository, "refs/heads/*:refs/all/*"),
                self.ref,
            )
        done = _git(folder, "checkout", "--quiet", "--detach", wanted) if fetched.ok else fetched
        if not done.ok:
            fix = "Check the ref, and that `git ls-remote` can read the repository."
            raise BadInputError(f"Could not fetch {self.ref} of {self.repository}.", fix, details=done.tail)
        return _checkout(folder, f"{self.repository}@{self.ref}")


def parse(given: str) -> Checkout | Remote:
    text = given.strip()
    if text and user_path(text).is_dir():
        return _checkout(user_path(text).resolve(), text)
    folder, _, ref = text.rpartition("@")
    if folder and ref and not ref.startswith("-") and user_path(folder).is_dir():
        return Remote(str(user_path(folder).resolve()), ref)
    try:
        lacks_its_scheme = re.match(r"[^/@:]+:[^/@]+@[\w-]+\.[\w.-]+/", text)  # as in USER:PASSWORD@HOST/PATH
        refuse_credentials(urlsplit(f"//{text}" if lacks_its_scheme else text), "--verl")
    except ValueError:
        raise BadInputError("The --verl URL is malformed.", _USAGE) from None
    if not (remote := _REMOTE.fullmatch(text)):
        raise BadInputError(f"--verl {text!r} is neither a folder nor a git repository.", _USAGE)
    return Remote(remote[1], remote[2] or "HEAD")


def _checkout(folder: Path, label: str) -> Checkout:
    is_project = any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if not (is_project and (folder / "verl/__init__.py").is_file()):
        raise BadInputError(f"{label} is not verl: it needs verl/__init__.py, and pyproject.toml or setup.py.", _USAGE)
    is_in_git = shutil.which("git") and _git(folder, "ls-files", "--error-unmatch", "verl/__init__.py").ok
    if not is_in_git or not (head := _git(folder, "rev-parse", "HEAD")).ok:
        return Checkout(folder, None)
    is_edited = bool(_git(folder, "status", "--porcelain", "--", ".").tail)
    return Checkout(folder, head.tail.splitlines()[-1] + ("-dirty" if is_edited else ""))


def _git(folder: Path, *arguments: str) -> Finished:
    return call(["git", *arguments], cwd=folder, env={"GIT_TERMINAL_PROMPT": "0"})

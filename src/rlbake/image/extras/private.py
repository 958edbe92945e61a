"""The files that never go into an image, and warnings of others that may hold a secret."""

import filecmp
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rlbake.console import say
from rlboot.util.redaction import holds_a_token

_BACKUP = r"([~#]|[._ -](bak|backup|old|orig|save|copy|tmp|sw[a-p]|\(?\d{1,14}\)?))*"
_HOMES = (
    r"\.(git|git-credentials|gitconfig|ssh|gnupg|vault-token|pgpass|my\.cnf)|[._]netrc|\.\w*_?history",
    r"\.(aws|azure|oci|yt|kube|docker|dockercfg|s3cfg|boto|gsutil|passwd-s3fs|databrickscfg|terraformrc|modal\.toml)",
    r"\.(huggingface|kaggle|pypirc|npmrc|condarc|mambarc)|pip\.(conf|ini)|uv\.toml",
    r"\.config/(gcloud|gh|hub|glab-cli|rclone|wandb|containers|enroot)|huggingface/(token|stored_tokens)",
    r"\.env(rc)?([^a-z/][^/]*)?|[^/]*\.env",
    r"[.#]?rlbake[^/]*\.toml[^/]*",
)
_PRIVATE_PATH = re.compile(rf"([^/]*/)?({'|'.join(_HOMES)}){_BACKUP}", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\r?\n|\\n)[A-Za-z0-9+/]")
_MAX_KEY_FILE_BYTES = 32 * 1024
_BYTES_SEARCHED = 8 * 1024 * 1024
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth")
_MOST_NAMED_IN_A_FOLDER = 3


def is_private(path: Path, configs: Sequence[Path] = ()) -> bool:
    if _PRIVATE_PATH.fullmatch(f"{path.parent.name}/{path.name}"):
        return True
    if not path.is_file():
        return False
    may_be_a_key = path.suffix != ".py" and path.stat().st_size <= _MAX_KEY_FILE_BYTES
    is_a_key = may_be_a_key and bool(_PRIVATE_KEY.search(path.read_bytes()))
    return is_a_key or any(_is_a_copy(path, config) for config in configs)


def _is_a_copy(path: Path, config: Path) -> bool:
    """With the same content under any name, or beside it under a backup's name."""
    if not config.is_file():
        return False
    if path.samefile(config) or (path.stat().st_size and filecmp.cmp(path, config, shallow=False)):
        return True
    for original in (config, config.resolve()):
        ending = rf"{re.escape(original.suffix)}([\W_].*)?" if original.suffix else ""
        is_named_after_it = re.fullmatch(rf"[.#]?{re.escape(original.stem)}{_BACKUP}{ending}", path.name)
        if is_named_after_it and path.parent.samefile(original.parent):
            return True
    return False


def warn_of_tokens(folder: Path, names: Sequence[str], fix: str) -> None:
    if found := [name for name in names if not name.endswith(_WEIGHTS) and holds_a_token(_start_of(folder / name))]:
        say(
            f"warning: these files go into the image, and seem to hold a token or a password: {', '.join(found)}. "
            f"{fix}, and give the job its secrets with -e.",
            "yellow",
        )


def _start_of(file: Path) -> str:
    with file.open("rb") as content:
        return content.read(_BYTES_SEARCHED).replace(b"\0", b"").decode("latin-1")  # tokens are ASCII, even in UTF-16


def warn_of_what_git_ignores(folder: Path, names: Sequence[str]) -> None:
    ignored, groups = _ignored_by_git(folder), defaultdict[str, list[str]](list)
    for name in names:
        if places := [place for place in (name, *(f"{up}/" for up in PurePosixPath(name).parents)) if place in ignored]:
            groups[places[-1]].append(name)
    found = [", ".join(files) if len(files) <= _MOST_NAMED_IN_A_FOLDER else place for place, files in groups.items()]
    if found:
        say(
            f"warning: git ignores these, but they go into the image: {', '.join(found)}. "
            "List any that are private in .dockerignore.",
            "yellow",
        )


def _ignored_by_git(folder: Path) -> set[str]:
    """A folder's name ends in /."""
    if not shutil.which("git"):
        return set()
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if (done := _git(folder, *listing)).returncode:  # it is in no repository, but may have a .gitignore
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--bare", empty)
            done = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return set(os.fsdecode(done.stdout).split("\0"))


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)

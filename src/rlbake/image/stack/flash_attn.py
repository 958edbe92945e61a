"""A build of flash-attn that fits a stack. It is never compiled, which takes hours."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import requests
from packaging.requirements import Requirement
from packaging.version import Version

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.image import locks, targets
from rlbake.image.network import HostNetwork
from rlbake.image.stack.knowledge import known
from rlbake.paths import tool_cache

MIRROR = "RLBAKE_FLASH_ATTN_MIRROR"
_RELEASES = "https://github.com/Dao-AILab/flash-attention/releases/download"
_SECONDS_TO_WAIT = 60


def choose(wanted: Requirement, python: str, torch: str, cuda: str) -> tuple[str | None, list[str]]:
    """For the lock: the makers' wheel, or else conda-forge's package."""
    fits = f"Python {python}, torch {torch} and CUDA {cuda}"
    if wanted.url:
        return _from_the_file(wanted.url, torch, cuda, fits), []
    trouble = ""
    try:
        for name in _makers_wheels(wanted, python, Version(torch), Version(cuda)):
            if digest := _download(_url_of(name), name):
                return f"{name} --hash=sha256:{digest}", []
    except RlbakeError as error:
        trouble = f"{error.cause} {error.fix}"
    if line := _from_conda_forge(wanted, python, torch, cuda):
        return None, [line]
    raise BadInputError(
        f"Found no build of flash-attn{wanted.specifier} for {fits}, from its makers or in conda-forge.",
        "rlbake does not compile it. Pin a release that has such a wheel, pass your own with --flash-attn WHEEL, "
        "or take flash-attn out of the file.",
        details=trouble,
    )


def wheel(line: str, url: str | None) -> Path:
    """The locked wheel, from this machine's cache if it is there."""
    name, digest = line.split(" --hash=sha256:")
    if not _cached(name, digest).exists() and (found := _download(url or _url_of(name), name)) != digest:
        cause = f"{name} does not have the locked hash." if found else f"{name} was not found (HTTP 404)."
        raise RlbakeError(cause, f"Check {MIRROR} if you use it, or run `rlbake lock --stack FILE --upgrade`.")
    return _cached(name, digest)


def _from_the_file(url: str, torch: str, cuda: str, fits: str) -> str:
    name = unquote(urlsplit(url).path).rpartition("/")[2]
    if not re.fullmatch(r"flash_attn-\d[\w.+-]*\.whl", name):
        fix = "Name a release, as in flash-attn==2.8.3, or a wheel's URL."
        raise BadInputError("The file takes flash-attn from its source, which takes hours to compile.", fix)
    if (built := re.search(r"cu(\d\d)\d?torch(\d+\.\d+)", name)) and not (
        cuda.startswith(f"{built[1]}.") and torch.startswith(f"{built[2]}.")
    ):
        raise BadInputError(f"{name} does not fit {fits}.", "Name the wheel for those, or pin the torch that it needs.")
    if not (digest := _download(url, name)):
        raise BadInputError(f"{name} was not found (HTTP 404).", "Correct its URL.")
    return f"{name} --hash=sha256:{digest}"


def _makers_wheels(wanted: Requirement, python: str, torch: Version, cuda: Version) -> Iterator[str]:
    pinned = [each.version for each in wanted.specifier if each.operator == "==" and "*" not in each.version]
    has_new_abi = torch.release >= (2, 7) or (torch.release >= (2, 6) and cuda.release >= (12, 6))
    build = f"torch{torch.major}.{torch.minor}cxx11abi{str(has_new_abi).upper()}"
    tag = "cp" + python.replace(".", "")
    for release in (text.partition("+")[0] for text in pinned or wanted.specifier.filter(known().flash_attn)):
        # Before 2.7, their names had CUDA's minor version too.
        for minor in [""] if Version(release).release >= (2, 7) else ["3", "2"]:
            yield f"flash_attn-{release}+cu{cuda.major}{minor}{build}-{tag}-{tag}-linux_x86_64.whl"


def _from_conda_forge(wanted: Requirement, python: str, torch: str, cuda: str) -> str | None:
    from rlbake.image import conda  # it imports rattler, which is slow

    ours = targets.find(targets.DEFAULT)
    proven = locks.locked_versions(ours)
    is_as_ours = (python, torch) == (ours.python.version, proven["torch"]) and cuda.startswith("13.")
    if is_as_ours and proven["flash-attn"] in wanted.specifier:
        return locks.read(ours, locks.CONDA_EXTENSIONS)[0].line
    if Version(torch).release < (2, 7):  # PyPI's torch had another C++ ABI than conda-forge's
        return None
    beside = {"python": f"{python}.0", "pytorch": torch.partition("+")[0], "cuda-version": cuda}
    fitting = [each for each in conda.builds("flash-attn", beside) if str(each.version) in wanted.specifier]
    return conda.pin(fitting[-1]).line if fitting else None


def _url_of(name: str) -> str:
    release = name.split("-")[1].partition("+")[0]
    return f"{(os.environ.get(MIRROR) or _RELEASES).rstrip('/')}/v{release}/{quote(name)}"


def _cached(name: str, digest: str) -> Path:
    return tool_cache() / "wheels" / digest / name


def _download(url: str, name: str) -> str | None:
    """Into the cache. Returns the file's hash, or None if there is no such file."""
    bundle = HostNetwork.detect().ca_bundle
    tool_cache().mkdir(parents=True, exist_ok=True)
    try:
        with (
            requests.get(url, stream=True, timeout=_SECONDS_TO_WAIT, verify=str(bundle) if bundle else True) as reply,
            tempfile.TemporaryDirectory(dir=tool_cache()) as scratch,
        ):
            if reply.status_code == requests.codes.not_found:
                return None
            reply.raise_for_status()
            say(f"Downloading {name}")
            with (partial := Path(scratch, name)).open("w+b") as file:
                file.writelines(reply.iter_content(1 << 20))
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            _cached(name, digest).parent.mkdir(parents=True, exist_ok=True)
            partial.replace(_cached(name, digest))
            return digest
    except requests.RequestException as error:
        reason = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        cause = f"Could not download {name} from {urlsplit(url).hostname}: {reason}."
        raise RlbakeError(cause, f"Check the network, or set {MIRROR} to a copy of its releases.") from None

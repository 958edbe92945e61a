"""Sort the lines of a requirements file. `packaging` reads each requirement, and uv resolves them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rlbake.errors import BadInputError
from rlbake.image.extras.packages import refuse_credentials
from rlbake.image.stack.project import Folder, Project, lines_of, split_extras
from rlboot.util.redaction import redacted

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_URL = re.compile(r"(git\+\w+|https?)://")
_LOCAL = re.compile(r"(?:[\w.-]+(\[.*\])?\s*@\s*)?file:(?://)?(.*)|([./~].*|[\w.-]+/\S*|[^\s:]+\.whl)")
# These say how pip installs, and not what.
_IGNORED = ("--no-binary", "--only-binary", "--prefer-binary", "--require-hashes", "--no-build-isolation", "--pre")


def read(path: Path, project: Project, *, constrains: bool = False, parents: tuple[Path, ...] = ()) -> None:
    if path.resolve() in parents:
        raise BadInputError(f"{path} includes itself.", "Remove the -r or -c line that leads back to it.")
    for number, line in _logical_lines(path):
        where = f"{path.name}, line {number}"
        option, value = found.groups() if (found := _OPTION.fullmatch(line)) else ("", line)
        match option:
            case "" if constrains:
                project.constraints.append(parsed(value, where))
            case "" | "-e" | "--editable":
                add(value, path.parent, project, where)
            case "-r" | "--requirement" | "-c" | "--constraint":
                if _URL.match(value):
                    raise BadInputError(f"{where} includes a URL.", "Save that file in the project, and name it.")
                included, only_constrains = path.parent / value.strip("'\""), option in ("-c", "--constraint")
                read(included, project, constrains=only_constrains, parents=(*parents, path.resolve()))
            case "-i" | "--index-url":
                project.index = address(value, path, project)
            case "--extra-index-url":
                project.extra_indexes.append(address(value, path, project))
            case "-f" | "--find-links":
                project.find_links.append(address(value, path, project))
            case "--trusted-host":
                project.trusted_hosts.append(value)
            case _ if option not in _IGNORED:
                raise BadInputError(f"{where} has {option}, which rlbake does not support.", "Remove that line.")


def add(text: str, folder: Path, project: Project, where: str) -> None:
    """Add one requirement: by name, by URL, or as a path from `folder`."""
    if "git+ssh://" in text:
        raise BadInputError(
            f"{where} needs ssh, and a build has no keys.", "Use git+https, with your login in ~/.netrc."
        )
    if local := _LOCAL.fullmatch(text):
        name, extras = split_extras(unquote(local[2]) + (local[1] or "") if local[2] else local[3])
        found = Folder((folder / Path(name).expanduser()).resolve(), extras)
        if not found.is_installable:
            fix = "Name a release or a URL in its place. For a wheel of flash-attn, pass --flash-attn."
            raise BadInputError(f"{where} names {name}, which is not a folder with pyproject.toml or setup.py.", fix)
        project.folders.append(found)
    elif not _URL.match(text):
        project.requirements.append(parsed(text, where))
    elif package := _package_at(text):
        project.requirements.append(parsed(f"{package} @ {re.sub(r'[#&]egg=[^&]*$|egg=[^&]*&', '', text)}", where))
    else:
        refuse_credentials(urlsplit(text), where)
        project.urls.append(text)


def parsed(text: str, where: str) -> Requirement:
    try:
        requirement = Requirement(text)
        refuse_credentials(urlsplit(requirement.url or ""), where)
    except (InvalidRequirement, ValueError):
        shown = "" if "://" in text else f": {redacted(text)[:80]!r}"
        fix = "Write one on each line, as in vllm==0.11.0. From conda, `pip list --format=freeze` writes such a file."
        raise BadInputError(f"{where} is not a requirement{shown}.", fix) from None
    return requirement


def address(text: str, path: Path, project: Project) -> str:
    """An index's URL. As in pip, ${NAME} is a variable."""
    url = text.strip("'\"")
    if re.search(r"//[^/]*@|\?", re.sub(r"//([^/@]*:)?\$\{\w+\}@", "//", url)):
        project.private.append(path)
    if unset := [name for name in re.findall(r"\$\{(\w+)\}", url) if name not in os.environ]:
        raise BadInputError(f"An index in {path.name} uses ${{{unset[0]}}}, which is not set.", "Export it.")
    if "://" not in url:
        raise BadInputError(f"{path.name} looks for packages in {url}, which a build cannot see.", "Give a URL.")
    return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], url)


def _package_at(url: str) -> str | None:
    parts = urlsplit(url.split()[0])
    try:
        return parse_wheel_filename(unquote(parts.path).rpartition("/")[2])[0]
    except InvalidWheelFilename:
        return next(iter(parse_qs(parts.fragment).get("egg", [])), None)


def _logical_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without comments, and without the options after a requirement: the lock has hashes of its own."""
    start, joined = 1, ""
    for number, line in enumerate([*lines_of(path), ""], 1):
        joined += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if text := re.sub(r"\s--[a-z].*", "", joined.strip()).strip():
            yield start, text
        start, joined = number + 1, ""

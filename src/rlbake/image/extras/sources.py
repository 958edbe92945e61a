"""Which files of a `--src` folder go into an image."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from docker.utils.fnmatch import fnmatchcase  # the SDK's own matcher ignores case, as Docker does not

from rlbake.errors import BadInputError
from rlbake.image.extras.private import is_private
from rlbake.paths import read_text

_GLOB = re.compile(r"[][*?\\]")
# Left out unless .dockerignore asks for them.
_IGNORED_BY_DEFAULT = [
    "runs",
    "**/__pycache__",
    "**/.venv",
    "**/venv",
    "**/.nox",
    "**/.tox",
    "**/.cache",
    "**/.*_cache",
]


@dataclass(frozen=True)
class Selection:
    paths: list[str] = field(default_factory=list)  # folders too
    private: list[str] = field(default_factory=list)
    stray_links: list[str] = field(default_factory=list)  # they lead out of the folder, so they will dangle


def select(src: Path, baked_elsewhere: Iterable[Path] = (), configs: Sequence[Path] = ()) -> Selection:
    ignore_file, selection = src / ".dockerignore", Selection()
    try:
        own = read_text(ignore_file).splitlines() if ignore_file.is_file() else []
        rules = [
            _rule(line) for line in map(str.strip, [*_IGNORED_BY_DEFAULT, *own]) if line and not line.startswith("#")
        ]
        inside = [path for path in map(Path.resolve, baked_elsewhere) if src.resolve() in path.parents]
        rules += [(False, str(path.relative_to(src.resolve()))) for path in inside if not _GLOB.search(str(path))]
        _walk(src.resolve(), PurePosixPath(), rules, configs, selection)
    except OSError as error:
        raise BadInputError(
            f"Cannot read {error.filename}: {error.strerror}.", f"Make it readable, or list it in {ignore_file}."
        ) from error
    except re.error as error:
        raise BadInputError(f"{ignore_file} has a bad pattern: {error.msg}.", "Correct that line.") from error
    return selection


def _walk(
    root: Path, folder: PurePosixPath, rules: list[tuple[bool, str]], configs: Sequence[Path], selection: Selection
) -> None:
    for path in sorted((root / folder).iterdir()):
        name = folder / path.name
        is_folder = path.is_dir() and not path.is_symlink()
        if _is_ignored(name, rules):
            has_exceptions = any(keeps and glob.startswith((f"{name}/", "*")) for keeps, glob in rules)
            if is_folder and has_exceptions and not is_private(path, configs):
                _walk(root, name, rules, configs, selection)
        elif is_private(path, configs):
            selection.private.append(str(name))
        else:
            selection.paths.append(str(name))
            if is_folder:
                _walk(root, name, rules, configs, selection)
            elif path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                selection.stray_links.append(str(name))


def _rule(line: str) -> tuple[bool, str]:
    """Whether the line keeps what it matches, and its pattern."""
    return line.startswith("!"), posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")


def _is_ignored(name: PurePosixPath, rules: list[tuple[bool, str]]) -> bool:
    """The last rule that matches the path, or a folder above it, decides."""
    places = [str(place) for place in (name, *name.parents[:-1])]
    return next((not keeps for keeps, glob in reversed(rules) if any(fnmatchcase(p, glob) for p in places)), False)

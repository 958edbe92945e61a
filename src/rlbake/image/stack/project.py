"""What a project's file asks for."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rlbake.errors import BadInputError
from rlbake.paths import read_text, user_path

_METADATA = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class StackFile:
    path: Path
    extras: tuple[str, ...] = ()

    @classmethod
    def named(cls, given: str) -> "StackFile":
        """FILE, or FILE[EXTRA,…] as pip spells it."""
        name, extras = split_extras(given.strip())
        return cls(user_path(name).absolute(), extras)

    @classmethod
    def existing(cls, given: str) -> "StackFile":
        if not (file := cls.named(given)).path.is_file():
            raise BadInputError(f"--stack {given} is not a file.", "Name a requirements.txt or a pyproject.toml.")
        return file

    @property
    def lock(self) -> Path:
        return self.path.with_name("-".join([self.path.stem, *self.extras]) + ".rlbake.lock")

    @property
    def name(self) -> str:
        """The target's name. It has the folder's, since every project has a requirements.txt."""
        variant = self.path.stem.removeprefix("requirements").removeprefix("pyproject")
        words = re.findall(r"[a-z\d]+", " ".join([self.path.resolve().parent.name, variant, *self.extras]).lower())
        return "-".join(["stack", *words])


@dataclass(frozen=True)
class Folder:
    """A project on the disk, as in `-e .`. Only its dependencies are locked."""

    path: Path
    extras: tuple[str, ...] = ()

    @property
    def requirement(self) -> str:
        return self.path.as_uri() + (f"[{','.join(self.extras)}]" if self.extras else "")

    @property
    def is_installable(self) -> bool:
        return any((self.path / name).is_file() for name in _METADATA[:2])

    @property
    def metadata(self) -> list[str]:
        return [line for name in _METADATA if (self.path / name).is_file() for line in lines_of(self.path / name)]


@dataclass
class Project:
    file: StackFile
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)  # requirements that give no name
    folders: list[Folder] = field(default_factory=list)
    python: SpecifierSet = field(default_factory=SpecifierSet)
    unused_extras: list[str] = field(default_factory=list)
    verl: Folder | None = None  # its own copy
    # These say where packages are, and may hold passwords. They stay out of the lock.
    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    index_strategy: str = "unsafe-best-match"  # uv's name for what pip does
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    private: list[Path] = field(default_factory=list)  # the files that do hold one

    @property
    def all_urls(self) -> list[str]:
        return sorted({*self.urls, *(each.url for each in (*self.requirements, *self.overrides) if each.url)})

    def digest(self) -> str:
        """It changes with what is asked for, and not with comments, order, encoding or the project's place."""
        asked = [sorted(map(str, part)) for part in (self.requirements, self.constraints, self.overrides, self.urls)]
        local = sorted([*folder.extras, *folder.metadata] for folder in self.folders)
        return hashlib.sha256(json.dumps([asked, local, str(self.python)]).encode()).hexdigest()


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def is_pin(requirement: Requirement) -> bool:
    return any(each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier)


def applies(requirement: Requirement, python: str) -> bool:
    image = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64", "os_name": "posix"}
    image |= {"python_version": python, "python_full_version": f"{python}.99"}
    return not requirement.marker or requirement.marker.evaluate(image)


def split_extras(text: str) -> tuple[str, tuple[str, ...]]:
    if not (found := re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", text)):
        return text, ()
    return found[1], tuple(sorted({canonicalize_name(name) for name in re.findall(r"[\w.-]+", found[2])}))


def lines_of(path: Path) -> list[str]:
    try:
        return read_text(path).splitlines() if path.stat().st_size else []
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.", "Correct its name, or its mode.") from error

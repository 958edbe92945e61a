"""Targets: one folder of data each, under images/."""

import tomllib
from datetime import date
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from rlbake.errors import BadInputError, did_you_mean
from rlbake.paths import ROOT, read_text
from rlboot import trainers
from rlboot.specs.pins import Pin

DEFAULT = "cuda"
LAST_LAYER = "packages"

Verified = Literal["rendered", "stand-in", "built", "ran", "rehearsed", "simulated", "gpu"]
VERIFIED: dict[Verified, str] = {
    "rendered": "rendered; never built",
    "stand-in": "rendered, and tried on a stand-in base; never built on its real base, never run on a GPU",
    "built": "built; never run",
    "ran": "built, and run as a cluster",
    "rehearsed": "built, and rehearsed on CPUs; never run on a GPU",
    "simulated": "built, rehearsed on CPUs, and trained on a simulated GPU; never run on a GPU",
    "gpu": "built, and run on a GPU",
}
_NEVER_INHERITED = ("aliases", "verified")
_Model = TypeVar("_Model", bound=BaseModel)


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Gpu(Data):
    vendor: Literal["nvidia", "amd"]
    minimum_driver: int = 0
    compat: str | None = None
    oldest_driver: int = 0
    kernels: list[str]
    made_for: list[str]
    libraries: list[str] = []
    toolkit: list[str] = []  # conda-forge's nvcc, where the wheels have none


class BasePackages(Data):
    built: date
    versions: dict[str, str]
    hip_builds: list[str]
    requirements: list[str]


class Python(Data):
    version: str
    base: BasePackages | None = None  # None when the image brings its own Python
    conda: list[str] = []
    conda_extensions: list[str] = []
    requirements: list[str]
    from_source: list[str] = []
    direct: list[str] = []  # NAME @ URL, each held to a commit or a hash
    overrides: list[str] = []
    exclude: list[str] = []
    layers: dict[str, list[str]] = {}
    remove: dict[str, list[str]] = {}
    strip: dict[str, list[str]] = {}


class Stack(Data):
    """What a target has that is made from a user's file, and so has no folder."""

    locks: dict[str, list[Pin]]
    indexes: dict[str, str] = Field(repr=False)  # uv's variables, which may hold passwords
    brings_verl: bool  # the project's own, which is in no lock


class Target(Data):
    name: str
    extends: str | None = None
    description: str
    hardware: str
    aliases: list[str] = []
    verified: Verified
    template: str
    base: str
    trainer: str | None = None
    engine: str | None = None
    headline: list[str]
    apt: list[str] = []
    imports: list[str]
    env: dict[str, str] = {}
    gpu: Gpu | None = None
    python: Python
    stack: Stack | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.trainer and self.trainer not in trainers.KINDS:
            raise ValueError(f"trainer must be one of: {', '.join(trainers.KINDS)}")
        if not (ROOT / f"templates/{self.template}.Dockerfile.j2").is_file():
            raise ValueError(f"there is no templates/{self.template}.Dockerfile.j2")
        if (self.template == "rocm") != bool(self.python.base) or (
            self.template == "debian" and self.gpu and self.gpu.vendor == "amd"
        ):
            raise ValueError('template = "rocm", [python.base] and an AMD GPU must be used together')
        return self

    @property
    def folder(self) -> Path:
        return ROOT / "images" / self.name

    @property
    def repository(self) -> str:
        return f"rlbake-{self.name}"

    @property
    def layers(self) -> list[str]:
        return [*self.python.layers, LAST_LAYER]

    def layer_of(self, package: str) -> str:
        """The last layer with a pattern that matches."""
        layers = reversed(self.python.layers.items())
        return next((layer for layer, globs in layers if any(fnmatch(package, glob) for glob in globs)), LAST_LAYER)

    def lock_path(self, lock: str) -> str:
        """A lock's path from the project's root, which is also its path in a build context."""
        return f"images/{'stack' if self.stack else self.name}/{lock}.lock"


class Efa(Data):
    version: str
    sha256: str


class Tools(Data):
    """images/tools.toml: the tools that every target's build uses."""

    base: str
    python: str
    locks: dict[str, list[str]]
    efa: Efa

    def lock_path(self, lock: str) -> str:
        return f"images/{lock}.lock"


def tools() -> Tools:
    return read_data(Tools, ROOT / "images/tools.toml")


def read_data(kind: type[_Model], path: Path) -> _Model:
    return _validated(kind, _read(path), path)


def all_targets() -> list[Target]:
    return [load(path) for path in sorted(ROOT.glob("images/*/image.toml"), key=lambda path: path.parent.name)]


def lookup(name: str) -> Target | None:
    wanted = name.strip().lower()
    return next((target for target in all_targets() if wanted in (target.name, *target.aliases)), None)


def spellings() -> list[str]:
    return [spelling for target in all_targets() for spelling in (target.name, *target.aliases)]


def find(name: str) -> Target:
    if target := lookup(name):
        return target
    known = spellings()
    guess = did_you_mean(name, known)
    raise BadInputError(f"There is no target called {name!r}.", f"{guess}Choose from: {', '.join(known)}.")


def load(path: Path) -> Target:
    return _validated(Target, {**_with_ancestors(path), "name": path.parent.name}, path)


def _with_ancestors(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    own = _read(path)
    if "extends" not in own:
        return own
    parent = path.parents[1] / str(own["extends"]) / path.name
    if parent in (path, *children) or not parent.is_file():
        others = sorted(
            file.parent.name for file in path.parents[1].glob(f"*/{path.name}") if file not in (path, *children)
        )
        raise BadInputError(f"{path} cannot extend {own['extends']!r}.", f"Choose from: {', '.join(others)}.")
    inherited = _with_ancestors(parent, (path, *children))
    return _merged({key: value for key, value in inherited.items() if key not in _NEVER_INHERITED}, own)


def _merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key. Anything else is replaced."""
    tables = [key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict)]
    return below | above | {key: _merged(below[key], above[key]) for key in tables}


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInputError(f"{path} is not valid TOML: {error}.", "Correct it, then try again.") from error


def _validated(kind: type[_Model], content: dict[str, Any], path: Path) -> _Model:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc'])) or 'target'}: {problem['msg']}" for problem in error.errors()]
        raise BadInputError(f"{path} has mistakes.", "Correct those keys.", details="\n".join(problems)) from error

"""Targets: one folder of data each, under images/."""

import difflib
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from rlbake.errors import BadInputError
from rlbake.paths import ROOT

LAST_LAYER = "packages"

Verified = Literal["rendered", "built", "ran", "rehearsed", "gpu"]
VERIFIED: dict[Verified, str] = {
    "rendered": "rendered; never built",
    "built": "built; never run",
    "ran": "built, and run as a cluster",
    "rehearsed": "built, and rehearsed on CPUs; never run on a GPU",
    "gpu": "built, and run on a GPU",
}


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Gpu(_Data):
    vendor: Literal["nvidia"]
    minimum_driver: int
    kernels: list[str]
    compile_for: list[str]


class Python(_Data):
    version: str
    installers: list[str]
    conda: list[str] = []
    conda_extensions: list[str] = []
    requirements: list[str]
    exclude: list[str] = []
    layers: dict[str, list[str]] = {}


class Target(_Data):
    name: str
    description: str
    hardware: str
    aliases: list[str] = []
    verified: Verified
    template: str
    base: str
    trainer: Literal["verl"] | None = None
    engine: str | None = None
    headline: list[str]
    apt: list[str] = []
    imports: list[str]
    gpu: Gpu | None = None
    python: Python

    @property
    def folder(self) -> Path:
        return ROOT / "images" / self.name

    @property
    def repository(self) -> str:
        return f"rlbake-{self.name}"

    @property
    def layers(self) -> list[str]:
        return [*self.python.layers, LAST_LAYER]

    def lock_path(self, lock: str) -> str:
        """A lock's path from the project's root, which is also its path in a build context."""
        return f"images/{self.name}/{lock}.lock"


def all_targets() -> list[Target]:
    return [load(path) for path in sorted(ROOT.glob("images/*/image.toml"))]


def lookup(name: str) -> Target | None:
    wanted = name.strip().lower()
    return next((target for target in all_targets() if wanted in (target.name, *target.aliases)), None)


def find(name: str) -> Target:
    if target := lookup(name):
        return target
    known = [spelling for target in all_targets() for spelling in (target.name, *target.aliases)]
    guess = "".join(f"Did you mean {near}? " for near in difflib.get_close_matches(name.lower(), known, n=1))
    raise BadInputError(f"There is no target called {name!r}.", f"{guess}Choose from: {', '.join(known)}.")


def load(path: Path) -> Target:
    try:
        return Target.model_validate({**tomllib.loads(path.read_text("utf-8-sig")), "name": path.parent.name})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BadInputError(f"{path} is not valid TOML in UTF-8: {error}.", "Correct it, then try again.") from error
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
        raise BadInputError(f"{path} has mistakes.", "Correct those keys.", details="\n".join(problems)) from error

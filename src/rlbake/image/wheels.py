"""Look-ups in PyPI, by uv."""

import sys
import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from rlbake.errors import RlbakeError
from rlbake.image.network import HostNetwork
from rlbake.process import call
from rlboot.specs.pins import Pin

# Ubuntu 22.04's glibc, which the ROCm bases and many others have.
_PLATFORM = "x86_64-manylinux_2_35"


class ConflictError(RlbakeError):
    """No versions meet the requirements. `details` has uv's explanation."""


@dataclass(frozen=True)
class Package:
    """An entry of a pylock.toml."""

    entry: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def version(self) -> str | None:
        return self.entry.get("version")

    @property
    def has_wheel(self) -> bool:
        return bool(self.entry.get("wheels"))

    @property
    def is_folder(self) -> bool:
        return "directory" in self.entry

    @property
    def url(self) -> str | None:
        """Where it is, unless it comes from an index."""
        return self._direct.get("url")

    @property
    def commit(self) -> str | None:
        return self._direct.get("commit-id")

    @property
    def subdirectory(self) -> str | None:
        return self._direct.get("subdirectory")

    @property
    def uploaded(self) -> date | None:
        return min((file["upload-time"].date() for file in self._files if "upload-time" in file), default=None)

    @property
    def hashes(self) -> list[str]:
        try:
            return sorted({file["hashes"]["sha256"] for file in self._files})
        except KeyError:
            raise RlbakeError(f"The index gives no SHA-256 for {self.name}.", "Name its file by URL.") from None

    @property
    def pin(self) -> Pin:
        return Pin.of(f"{self.name}=={self.version}", self.hashes)

    @property
    def _direct(self) -> dict[str, str]:
        return self.entry.get("vcs") or self.entry.get("archive") or {}

    @property
    def _files(self) -> list[dict[str, Any]]:
        return self.entry.get("wheels") or [self.entry[kind] for kind in ("sdist", "archive") if kind in self.entry]


@dataclass(frozen=True)
class Resolver:
    python: str
    exclude: Sequence[str] = ()
    overrides: Sequence[str] = ()
    only_wheels: Sequence[str] = ()
    network: HostNetwork = field(default_factory=HostNetwork.detect)

    def solve(self, requirements: Iterable[str], prefer: Iterable[Pin], *, before: date | None = None) -> list[Pin]:
        """The requirements and their dependencies. Of two preferences for one package, the later counts."""
        options = [f"--exclude-newer={before}T00:00:00Z"] if before else []
        return [package.pin for package in self.packages(requirements, *options, prefer=prefer)]

    def sources(self, requirements: Iterable[str]) -> list[Pin]:
        """The source archives of these packages alone."""
        return [Package({**each.entry, "wheels": []}).pin for each in self.packages(requirements, "--no-deps")]

    def packages(
        self, requirements: Iterable[str], *options: str, prefer: Iterable[Pin] = (), constraints: Iterable[str] = ()
    ) -> list[Package]:
        files = {
            "wanted": requirements,
            "excludes": self.exclude,
            "overrides": self.overrides,
            "constraints": constraints,
            "pinned.txt": {pin.name: pin.requirement for pin in prefer}.values(),
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, lines in files.items():
                (folder / file).write_text("\n".join(lines), "utf-8")
            limits = [f"--{kind}={kind}" for kind in ("excludes", "overrides", "constraints")]
            self._compile(folder, "wanted", *limits, "-opinned.txt", *options)
            # Unlike --generate-hashes, pylock.toml lists only the files that this platform can use.
            self._compile(folder, "pinned.txt", "--no-deps", "-opylock.toml")
            return [*map(Package, tomllib.loads((folder / "pylock.toml").read_text("utf-8")).get("packages", []))]

    def _compile(self, folder: Path, *arguments: str) -> None:
        options = ["--quiet", "--no-config", f"--python-version={self.python}", f"--python-platform={_PLATFORM}"]
        options += [f"--python={sys.executable}", *(f"--only-binary={name}" for name in self.only_wheels)]
        env = self.network.host_env() | {"GIT_TERMINAL_PROMPT": "0", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        done = call([find_uv_bin(), "pip", "compile", *options, *arguments], cwd=folder, env=env)
        details = self.network.redact(done.tail)
        if "No solution found" in details:
            raise ConflictError("The requirements do not resolve.", "Correct them in image.toml.", details=details)
        if not done.ok:
            fix = "Check the index, the network and your login, or the package that is named above."
            raise RlbakeError("uv could not look up the requirements.", fix, details=details)

"""Look-ups in PyPI, by uv."""

import tempfile
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Resolver:
    python: str
    exclude: Sequence[str] = ()
    overrides: Sequence[str] = ()

    def solve(self, requirements: Iterable[str], prefer: Iterable[Pin], *, before: date | None = None) -> list[Pin]:
        """The requirements and their dependencies. Of two preferences for one package, the later counts."""
        packages = self._packages(requirements, prefer, *([f"--exclude-newer={before}T00:00:00Z"] if before else []))
        return [_pin(package, package.get("wheels") or [package["sdist"]]) for package in packages]

    def sources(self, requirements: Iterable[str]) -> list[Pin]:
        """The source archives of these packages alone."""
        return [_pin(package, [package["sdist"]]) for package in self._packages(requirements, [], "--no-deps")]

    def _packages(self, requirements: Iterable[str], prefer: Iterable[Pin], *options: str) -> Any:
        preferred = {pin.name: pin.requirement for pin in prefer}.values()
        files = {"wanted": requirements, "excluded": self.exclude, "overrides": self.overrides, "pinned.txt": preferred}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, lines in files.items():
                (folder / file).write_text("\n".join(lines))
            self._compile(folder, "wanted", "--excludes=excluded", "--overrides=overrides", "-opinned.txt", *options)
            # Unlike --generate-hashes, pylock.toml lists only the files that this platform can use.
            self._compile(folder, "pinned.txt", "--no-deps", "-opylock.toml")
            return tomllib.loads((folder / "pylock.toml").read_text())["packages"]

    def _compile(self, folder: Path, *arguments: str) -> None:
        network = HostNetwork.detect()
        options = ["--quiet", "--no-config", f"--python-version={self.python}", f"--python-platform={_PLATFORM}"]
        done = call([find_uv_bin(), "pip", "compile", *options, *arguments], cwd=folder, env=network.host_env())
        if not done.ok:
            raise RlbakeError(
                "The requirements do not resolve.", "Correct them in image.toml.", details=network.redact(done.tail)
            )


def _pin(package: Any, files: Any) -> Pin:
    return Pin.of(f"{package['name']}=={package['version']}", {file["hashes"]["sha256"] for file in files})

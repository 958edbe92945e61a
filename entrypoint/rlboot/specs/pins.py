"""The lock files' format. They hold no URL, so that any mirror can serve them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    line: str

    @classmethod
    def parse(cls, line: str) -> "Pin":
        """Read `name==version --hash=…` (PyPI) or `subdir/name-version-build.conda --hash=…` (conda)."""
        package = line.split()[0]
        if "==" in package:
            name, version = package.split("==")
        else:
            _subdir, file_name = package.split("/")
            name, version, _build = file_name.rsplit("-", 2)
        return cls(name, version, line)

    @classmethod
    def of(cls, package: str, sha256s: Iterable[str]) -> "Pin":
        return cls.parse(" ".join([package, *(f"--hash=sha256:{digest}" for digest in sorted(sha256s))]))

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"


def read_pins(lock: Path) -> list[Pin]:
    """Raises ValueError for a line that is not a pin."""
    lines = lock.read_text("utf-8-sig").splitlines()
    return [Pin.parse(line) for line in lines if line.strip() and not line.startswith("#")]

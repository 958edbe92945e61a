"""What the image that rlboot runs in is made of."""

import json
import os
import platform
import site
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from rlboot.util.records import decode

_MANIFEST = Path("/opt/rlbake/image.json")


@dataclass(frozen=True)
class GpuSupport:
    vendor: str
    minimum_driver: int
    kernels: tuple[str, ...]
    oldest_driver: int = 0  # with the image's forward-compatibility libraries, if it has them
    made_for: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # patterns, under site-packages, of the files that hold the kernels


@dataclass(frozen=True)
class Image:
    target: str | None = None
    trainer: str | None = None
    engine: str | None = None
    gpu: GpuSupport | None = None
    packages: tuple[str, ...] = ("ray",)
    imports: tuple[str, ...] = ("ray",)

    @classmethod
    def load(cls) -> "Image":
        """The manifest that `rlbake build` wrote. Outside such an image, only Ray is assumed."""
        return decode(cls, json.loads(_MANIFEST.read_text())) if _MANIFEST.exists() else cls()

    @property
    def inputs(self) -> str | None:
        """The hash of all that went into the build."""
        return os.environ.get("RLBAKE_INPUTS") or None

    def versions(self) -> dict[str, str]:
        """Read from the installed packages' metadata, without importing them."""
        found = {name: distribution(name) for name in self.packages}
        return {"python": platform.python_version(), **{name: dist.version for name, dist in found.items() if dist}}

    def variables(self) -> dict[str, str]:
        """What the recipes have to know of it."""
        about = {"RLBOOT_ENGINE": self.engine} if self.engine else {}
        if self.gpu:
            has_flash_attn = "flash-attn" in self.packages and bool(distribution("flash-attn"))
            about |= {"RLBOOT_GPU_VENDOR": self.gpu.vendor, "RLBOOT_FLASH_ATTN": str(int(has_flash_attn))}
        return about


def import_path() -> list[str]:
    """Where the job finds its packages. rlboot itself runs isolated from the first two of these."""
    return [*filter(None, os.environ.get("PYTHONPATH", "").split(":")), site.getusersitepackages(), *sys.path]


def distribution(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name, path=import_path())), None)

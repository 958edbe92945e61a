"""Resolve a target's image.toml into its locks."""

import tempfile
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from rattler import RepoDataRecord
from uv import find_uv_bin

from rlbake.errors import RlbakeError
from rlbake.image import conda, locks
from rlbake.image.locks import Pin
from rlbake.image.network import HostNetwork
from rlbake.image.targets import LAST_LAYER, Target
from rlbake.process import call

# The newest manylinux that uv knows and Debian 13's glibc can run.
_PLATFORM = "x86_64-manylinux_2_39"
# The installers run under Debian's own Python.
_INSTALLERS_PYTHON = "3.13"


def resolve(target: Target, *, upgrade: bool) -> dict[str, list[Pin]]:
    """The pins of each lock. Versions already locked stay, where they still fit, unless `upgrade`."""
    python = target.python

    def locked(*names: str) -> list[Pin]:
        return [pin for name in names if not upgrade and locks.exists(target, name) for pin in locks.read(target, name)]

    conda_files = [Path(pin.line.split()[0]).name for pin in locked(locks.CONDA)]
    interpreter = conda.solve_for_image([f"python {python.version}.*", *python.conda], conda_files)
    resolved = {
        locks.INSTALLERS: _wheels(python.installers, [], _INSTALLERS_PYTHON, locked(locks.INSTALLERS)),
        locks.CONDA: [_conda_pin(record) for record in interpreter],
        **{layer: [] for layer in target.layers},
    }
    for pin in _wheels(python.requirements, python.exclude, python.version, locked(*target.layers)):
        resolved[layer_of(pin.name, target)].append(pin)
    if python.conda_extensions:
        resolved[locks.CONDA_EXTENSIONS] = [_conda_pin(conda.newest(s, "linux-64")) for s in python.conda_extensions]
    return resolved


def layer_of(package: str, target: Target) -> str:
    """The last layer with a pattern that matches."""
    layers = reversed(target.python.layers.items())
    return next((layer for layer, globs in layers if any(fnmatch(package, glob) for glob in globs)), LAST_LAYER)


def _conda_pin(record: RepoDataRecord) -> Pin:
    if record.sha256 is None:
        raise RlbakeError(f"conda-forge lists no SHA-256 for {record.file_name}.", "Pin another build in image.toml.")
    return Pin.of(f"{record.subdir}/{record.file_name}", [record.sha256.hex()])


def _wheels(requirements: Sequence[str], exclude: Sequence[str], python: str, keep: Sequence[Pin]) -> list[Pin]:
    network = HostNetwork.detect()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def uv_compile(*arguments: str) -> None:
            options = ["--quiet", "--no-config", f"--python-version={python}", f"--python-platform={_PLATFORM}"]
            done = call([find_uv_bin(), "pip", "compile", *options, *arguments], cwd=folder, env=network.host_env())
            if not done.ok:
                raise RlbakeError(
                    "The requirements do not resolve.", "Correct them in image.toml.", details=network.redact(done.tail)
                )

        (folder / "wanted.in").write_text("\n".join(requirements))
        (folder / "excluded.txt").write_text("\n".join(exclude))
        (folder / "pinned.txt").write_text("\n".join(pin.requirement for pin in keep))
        uv_compile("wanted.in", "--excludes=excluded.txt", "--output-file=pinned.txt")
        # Unlike --generate-hashes, pylock.toml lists only the files that this platform can use.
        uv_compile("pinned.txt", "--no-deps", "--output-file=pylock.toml")
        packages = tomllib.loads((folder / "pylock.toml").read_text())["packages"]
    return [
        Pin.of(f"{p['name']}=={p['version']}", {file["hashes"]["sha256"] for file in p.get("wheels") or [p["sdist"]]})
        for p in packages
    ]

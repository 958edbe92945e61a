"""For the schedulers whose jobs write to a folder that this machine can read."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from rlbake.errors import RlbakeError
from rlbake.schedulers.base import Advance

_TAIL_BYTES = 256 * 1024


class GrowingLog:
    def __init__(self, path: Path) -> None:
        self.path, self._read_up_to = path, 0

    def new_lines(self, *, is_complete: bool) -> Iterator[str]:
        if not self.path.exists():
            return
        with self.path.open("rb") as log:
            log.seek(self._read_up_to)
            for line in log:
                if line.endswith(b"\n") or is_complete:
                    self._read_up_to += len(line)
                    yield line.decode(errors="replace").removesuffix("\n")

    def tail(self) -> str:
        if not self.path.exists():
            return ""
        with self.path.open("rb") as log:
            log.seek(max(0, self.path.stat().st_size - _TAIL_BYTES))
            return log.read().decode(errors="replace")


def copy_results(source: Path, out: Path, advance: Advance, *, with_checkpoints: bool) -> None:
    def copy(file: str, to: str) -> None:
        advance(Path(shutil.copy2(file, to)).stat().st_size)

    def left_out(folder: str, names: list[str]) -> list[str]:
        unwanted = ("earlier", "image.sif", *["checkpoints"] * (not with_checkpoints))
        own = [name for name in names if name in unwanted or name.startswith(".")] if Path(folder) == source else []
        return own + [name for name in names if out.resolve().is_relative_to(Path(folder, name).resolve())]

    if not source.is_dir():
        raise RlbakeError(f"The job's folder, {source}, is not on this machine.", "Run this where it is mounted.")
    shutil.copytree(source, out, copy_function=copy, ignore=left_out, ignore_dangling_symlinks=True, dirs_exist_ok=True)

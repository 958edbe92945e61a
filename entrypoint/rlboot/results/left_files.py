"""Keep what the job has written in its working folder, which goes with the container."""

import os
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rlboot.util.files import save_or_warn
from rlboot.util.redaction import holds_a_token

SECONDS_ALLOWED = 10
NOT_KEPT = "not-kept.txt"
_LARGEST_SETTINGS, _LOGS = 100_000, (".log", ".out", ".jsonl")
_CACHES = ("__pycache__", "node_modules")


def written_since(since: float, folder: Path, others: Collection[Path]) -> dict[Path, int]:
    """With their sizes. Not hidden files, which hold caches and credentials, nor those on a mount or in `others`."""
    device = folder.stat().st_dev

    def below(parent: Path) -> Iterator[tuple[Path, int]]:
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _CACHES or (path := Path(entry.path)) in others:
                    continue
                with suppress(OSError):
                    about = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(about.st_mode) and about.st_dev == device:
                        yield from () if (path / "pyvenv.cfg").exists() else below(path)
                    elif stat.S_ISREG(about.st_mode) and about.st_size and about.st_ctime >= since:
                        yield path.relative_to(folder), about.st_size

    return dict(below(folder))


def _holds_a_secret(path: Path, size: int) -> bool:
    """As a settings file that a script has filled in may. A log holds nothing that the node's own log does not."""
    return size < _LARGEST_SETTINGS and path.suffix not in _LOGS and holds_a_token(path.read_text(errors="replace"))


def keep(files: dict[Path, int], source: Path, destination: Path, most_bytes: float) -> list[Path]:
    """The smallest first. Returns those that were not kept, which it also lists in a file."""
    deadline, left = time.monotonic() + SECONDS_ALLOWED, dict(files)
    for name in sorted(files, key=files.__getitem__):
        if files[name] > most_bytes or time.monotonic() > deadline:
            break
        with suppress(OSError):
            if _holds_a_secret(source / name, files[name]):
                continue
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, destination / name)
            most_bytes -= left.pop(name)
    if left:
        save_or_warn(destination / NOT_KEPT, "".join(f"{size}\t{name}\n" for name, size in sorted(left.items())))
    return sorted(left, key=left.__getitem__, reverse=True)

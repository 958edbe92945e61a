"""Write small files, and find out beforehand whether that will work."""

import tempfile
from pathlib import Path

from rlboot.util.console import say


def save(path: Path, text: str) -> None:
    """All of it or none, even while other nodes write the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # SageMaker's uploader may add a marker to the scratch folder as that is removed.
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent, ignore_cleanup_errors=True) as scratch:
        Path(scratch, path.name).write_text(text, "utf-8", "backslashreplace")
        Path(scratch, path.name).replace(path)


def save_or_warn(path: Path, text: str) -> bool:
    """For rlboot's own files at a job's end, whose loss changes no verdict."""
    try:
        save(path, text)
    except OSError as error:
        say(f"warning: could not write {path}: {error.strerror}. Check that disk's free space and permissions.")
        return False
    return True


def write_error(folder: Path) -> str | None:
    """Why no file can be written in that folder, if none can. It creates no folder."""
    try:
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(b"\0")  # a full disk still takes an empty file
    except OSError as error:
        return error.strerror or str(error)
    return None

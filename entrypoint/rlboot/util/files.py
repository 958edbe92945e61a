"""Write a small file that other nodes may be writing too."""

import tempfile
from pathlib import Path

from rlboot.util.console import say


def save(path: Path, text: str, advice: str = "Check that disk's room and permissions.") -> None:
    """All of it or none. Failing to do so changes no verdict."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
            Path(scratch, path.name).write_text(text, "utf-8", "backslashreplace")
            Path(scratch, path.name).replace(path)
    except OSError as error:
        say(f"warning: could not write {path}: {error.strerror}. {advice}")

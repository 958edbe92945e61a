"""Tell the user about a script's command: in the job's log, or in the result of `check`."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from rlboot.specs import events, script
from rlboot.specs.findings import Finding
from rlboot.util.console import say_now


def is_check() -> bool:
    return "RLBOOT_CHECK" in os.environ


def folder() -> Path:
    """One that all of the script's processes share."""
    return Path(os.environ[events.VARIABLE]).parent if is_check() else Path(os.environ[script.FOLDER])


def once(note: Finding | str) -> None:
    """However many of the script's processes have the same to say. `check` shows only findings."""
    with suppress(OSError):
        try:
            (folder() / f"said-{zlib.crc32(ascii(note).encode())}").touch(exist_ok=False)
        except FileExistsError:
            return
    if is_check() and isinstance(note, Finding):
        events.emit(events.Noted(note))
    else:
        say_now(str(note))

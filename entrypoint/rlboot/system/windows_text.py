"""Shell scripts that were saved on Windows: with CRLFs or a BOM, or as UTF-16. A shell misreads those."""

import atexit
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rlboot.specs.verdict import UsageError
from rlboot.system.procfs import SHELLS
from rlboot.system.scripts import LARGEST_SCRIPT, Call, calls_in, script_in
from rlboot.util.console import say
from rlboot.util.lines import decoded

_SHEBANG = re.compile(rf"#!.*\b({'|'.join(SHELLS)})\b")
_CONTINUED_LINE = re.compile(rb"(?m)^[^#\n]*\\\r$")
_COMPUTED_FOLDER = re.compile(r".*[$)}`][^/]*/|^/")  # as in "$(dirname "$0")/" or "$HERE/"
_FIRST_LINE_BYTES = 256


def needs_mending(path: Path) -> bool:
    return _is_a_script(path) and _is_from_windows(path)


def mended(name: str) -> str:
    """The script itself, or a copy that a shell can read. The original may be the user's own, on a mount."""
    if not _is_from_windows(script := Path(name)):
        return name
    # Beside the original if possible, so that the script still finds its neighbours.
    folder = script.parent if os.access(script.parent, os.W_OK) else None
    handle, copy = tempfile.mkstemp(prefix=".", suffix=f".{script.name}", dir=folder)
    atexit.register(Path(copy).unlink, missing_ok=True)
    with os.fdopen(handle, "wb") as file:
        file.write(_as_unix_text(script.read_bytes()))
    return copy


def check_scripts_called_by(job: Sequence[str]) -> None:
    """Those cannot be swapped for a copy. Refuses one that would lose arguments or not run, and warns of others."""
    if any(map(_may_convert, calls_in(job))):
        return
    for script in filter(_is_from_windows, _scripts_called_by(job)):
        content, fix = _read(script), f"Convert it: dos2unix {script}"
        if b"\0" in content:
            raise UsageError(f"The job calls {script}, which is UTF-16. A shell cannot read that.", fix)
        if _CONTINUED_LINE.search(content):
            message = f"The job calls {script}, where Windows line endings (CRLF) cut a command short at a backslash."
            raise UsageError(message, fix)
        say(f"warning: the job calls {script}, which has Windows line endings (CRLF) or a BOM. {fix}")


def _scripts_called_by(job: Sequence[str]) -> Iterator[Path]:
    waiting, seen = [job], set()
    folders = {Path(): None}  # a set that keeps its order
    for command in waiting:
        for call in calls_in(command):
            is_sourced = call.words[0] in ("source", ".")
            name = "".join(call.words[1:2]) if is_sourced else script_in(call.words) or ""
            places = [Path(name), *(folder / _COMPUTED_FOLDER.sub("", name) for folder in reversed(folders))]
            script = next(filter(os.path.isfile, places), None)
            if (
                script
                and script.resolve() not in seen
                and (is_sourced or call.program in SHELLS or _is_a_script(script))
            ):
                seen.add(script.resolve())
                folders[script.parent] = None
                waiting.append(["sh", str(script)])
                yield script


def _may_convert(call: Call) -> bool:
    return any(Path(word).name in ("dos2unix", "iconv") for word in call.words) or (
        call.program in ("sed", "tr", "perl", "find") and any("\\r" in word for word in call.words)
    )


def _is_a_script(path: Path) -> bool:
    return path.suffix in (".sh", ".bash") or bool(_SHEBANG.match(decoded(_read(path, _FIRST_LINE_BYTES))))


def _is_from_windows(script: Path) -> bool:
    content = _read(script)
    unix = _as_unix_text(content)
    return unix != content and b"\0" not in unix  # an installer carries an archive, whose bytes must stay


def _as_unix_text(content: bytes) -> bytes:
    return re.sub(r"(?m)\r+$", "", decoded(content)).encode(errors="surrogateescape")


def _read(path: Path, most: int = LARGEST_SCRIPT) -> bytes:
    with suppress(OSError):
        if path.is_file():  # reading a pipe would empty it
            with path.open("rb") as file:
                return file.read(most)
    return b""

"""From the container's arguments to the command that is the job."""

import atexit
import codecs
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlboot.specs import folders
from rlboot.specs.verdict import UsageError
from rlboot.system.procfs import SHELLS
from rlboot.system.scripts import LARGEST_SCRIPT, script_place, script_text
from rlboot.util.lines import decoded


def resolve(arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The job, as a command that can be started as it is."""
    if arguments and arguments[0] != "train":  # SageMaker starts every image with `train`
        return _startable(list(arguments), "The command")
    script = env.get("TRAIN_SCRIPT", "").strip()
    if not script:
        raise UsageError(
            "There is no job to run.",
            "Give a command, as in `docker run IMAGE grpo.sh`, or set TRAIN_SCRIPT. `rlboot --help` says more.",
        )
    try:
        words = [script] if find(script) else shlex.split(script)
    except ValueError as error:
        raise UsageError(f"TRAIN_SCRIPT is not a command: {str(error).lower()}.", "Close its quotes.") from error
    return _startable([*words, *arguments[1:]], "TRAIN_SCRIPT")


def _startable(words: list[str], source: str) -> list[str]:
    program = find(words[0])
    if program is None:
        raise UsageError(
            f"{source} names {words[0]!r}, which is not on PATH, nor in {Path.cwd()}.",
            "Correct the name, or put the file in the image with `rlbake build --src`.",
        )
    try:
        if program.name in SHELLS and (place := script_place(words)) and script_text(words[place]):
            return [*words[:place], str(_as_unix_text(Path(words[place]))), *words[place + 1 :]]
        return [*_launcher(program), *words[1:]]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.", "Make it readable.") from error


def find(name: str) -> Path | None:
    if found := shutil.which(name):
        return Path(found).absolute()
    # os.path.isfile, unlike Path.is_file, does not raise on a name that is too long.
    return next((path for path in (Path.cwd() / name, folders.CODE / name) if os.path.isfile(path)), None)  # noqa: PTH113


def _launcher(program: Path) -> list[str]:
    """How to start a file that may lack a shebang or a run bit, or may have been saved on Windows."""
    content = _beginning(program)
    if content.startswith(b"\x7fELF"):
        return [str(program)]
    first_line = decoded(content).partition("\n")[0].strip()
    if first_line.startswith("#!") and first_line[2:].strip():
        interpreter = first_line[2:].split(maxsplit=1)
    else:
        interpreter = [sys.executable if program.suffix.lower() == ".py" else shutil.which("bash") or "sh"]
    is_shell = any(Path(word).name in SHELLS for word in " ".join(interpreter).split())
    return [*interpreter, str(_as_unix_text(program) if is_shell else program)]


def _as_unix_text(script: Path) -> Path:
    """The script itself, or a copy without the BOM and the CRLFs that a shell cannot read."""
    content = _beginning(script)
    first_line = content.partition(b"\n")[0]
    if not first_line.endswith(b"\r") and not content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)):
        return script
    # Beside the original if possible, so that the script still finds its neighbours.
    folder = script.parent if os.access(script.parent, os.W_OK) else None
    handle, name = tempfile.mkstemp(prefix=".", suffix=f".{script.name}", dir=folder)
    atexit.register(Path(name).unlink, missing_ok=True)
    with os.fdopen(handle, "wb") as copy:
        copy.write(decoded(script.read_bytes()).replace("\r\n", "\n").encode(errors="surrogateescape"))
    return Path(name)


def _beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(LARGEST_SCRIPT)

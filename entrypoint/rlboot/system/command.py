"""From the container's arguments to the command that is the job."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlboot.specs import folders
from rlboot.specs.verdict import UsageError
from rlboot.system import windows_text
from rlboot.system.procfs import SHELLS
from rlboot.system.scripts import LARGEST_SCRIPT, calls_in, script_place
from rlboot.util.lines import decoded

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
# Within a word's value, as in url=http://host?a=1&b=2 or stop=<eos>, only what no value would hold.
_SHELL_SYNTAX = re.compile(r"(?:^|\s)[^\s=]*?([;&|<>]+)|(&&|\|\||\$\(|`|[;&|](?=\s|$))")


class NoProgramError(UsageError):
    pass


def resolve(arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The job, as a command that can be started as it is."""
    if arguments and arguments[0] != "train":  # SageMaker starts every image with `train`
        return _startable(list(arguments), "The command")
    script = env.get("TRAIN_SCRIPT", "").strip()
    if not script:
        raise NoProgramError(
            "There is no job to run.",
            "Give a command, as in `docker run IMAGE grpo.sh`, or set TRAIN_SCRIPT. `rlboot --help` says more.",
        )
    return _startable([*([script] if find(script) else _split(script)), *arguments[1:]], "TRAIN_SCRIPT")


def _split(train_script: str) -> list[str]:
    """No shell reads it, so `prepare && train` would be one program with two arguments."""
    text = re.sub(r"\\\r?\n", "", train_script)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"TRAIN_SCRIPT is not a command: {str(error).lower()}.", "Close its quotes.") from error
    bare, fix = _QUOTED.sub("_", text), """Write TRAIN_SCRIPT="bash -c '…'", or put the commands in a script."""
    if syntax := _SHELL_SYNTAX.search(bare):
        raise UsageError(f"TRAIN_SCRIPT has an unquoted {syntax[1] or syntax[2]}, but no shell reads it.", fix)
    starts = re.findall(r"(\S+)\s*\n\s*(\S+)", bare)
    if any(not last.startswith("-") and (shutil.which(first) or first.endswith(".sh")) for last, first in starts):
        raise UsageError("TRAIN_SCRIPT has commands on several lines, but no shell reads it.", fix)
    return words


def _startable(words: list[str], source: str) -> list[str]:
    program = find(words[0])
    if program is None:
        raise NoProgramError(
            f"{source} names {words[0]!r}, which is not on PATH, nor in {Path.cwd()}.",
            "Correct the name, or put the file in the image with `rlbake build --src`.",
        )
    try:
        mended = _with_its_script_mended(words)
        job = mended if program.name in SHELLS else [*_launcher(program), *mended[1:]]
        windows_text.check_scripts_called_by(job)
        return job
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.", "Make it readable.") from error


def _with_its_script_mended(words: list[str]) -> list[str]:
    """The one that a shell is given, or that stands behind `env`, `nohup` and their kin."""
    inner = next((list(call.words) for call in calls_in(words)), words)
    before = words[: -len(inner)]
    if [*before, *inner] != words:
        return words
    if Path(inner[0]).name not in SHELLS:
        script = find(inner[0]) if before else None
        return [*before, *_launcher(script), *inner[1:]] if script and windows_text.needs_mending(script) else words
    if place := script_place(inner):
        inner[place] = windows_text.mended(inner[place])
    elif place := next((n + 1 for n, word in enumerate(inner[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word)), 0):
        inner[place] = inner[place].replace("\r\n", "\n")
    return [*before, *inner]


def find(name: str) -> Path | None:
    if found := shutil.which(name):
        return Path(found).absolute()
    # os.path.isfile, unlike Path.is_file, does not raise on a name that is too long.
    return next((path for path in (Path.cwd() / name, folders.CODE / name) if os.path.isfile(path)), None)  # noqa: PTH113


def _launcher(program: Path) -> list[str]:
    """How to start a file that may lack a shebang or a run bit, or may have been saved on Windows."""
    with program.open("rb") as file:
        content = file.read(LARGEST_SCRIPT)
    if content.startswith(b"\x7fELF"):
        return [str(program)]
    first_line = decoded(content).partition("\n")[0].strip()
    if first_line.startswith("#!") and first_line[2:].strip():
        interpreter = first_line[2:].split(maxsplit=1)
    else:
        interpreter = [sys.executable if program.suffix.lower() == ".py" else shutil.which("bash") or "sh"]
    is_shell = any(Path(word).name in SHELLS for word in " ".join(interpreter).split())
    return [*interpreter, windows_text.mended(str(program)) if is_shell else str(program)]

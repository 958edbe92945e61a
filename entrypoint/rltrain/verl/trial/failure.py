"""An exception in the user's code: where it was, and whether it shows only what `check` lacks."""

import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlboot.util.redaction import quoted

_NOT_THE_USERS = ("<", str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_NO_GPU = re.compile(
    r"libcuda\.|libnvidia|libamdhip|nvml|(nvidia|cuda|active) driver|no (cuda|hip) gpus|compiled with cuda"
    r"|infer device type|cuda[ ._]?(is.)?(not.|un)?available|cuda (error|device)|\bgpus?\b",
    re.IGNORECASE,
)
_UNSET: dict[str, str] = {}  # each variable that was looked for in vain, and the file that looked


@dataclass(frozen=True)
class Failure:
    error: str
    place: str = ""  # the innermost file and line of the user's
    need: str = ""  # what the real job may have and `check` has not, such as "a GPU"
    is_in_the_code: bool = False  # a wrong name, import or syntax, as opposed to a wrong value
    is_the_users: bool = False  # raised by the user's own line, not inside a library
    missing_module: str = ""

    def quoted(self, variables: Mapping[str, object]) -> str:
        return quoted(self.error, variables)[:300].rstrip(".") + (f" ({self.place})" if self.place else "")


def of(error: BaseException) -> Failure:
    *_, cause = chain = list(_chain(error))
    frames = traceback.extract_tb(error.__traceback__)
    file, line = _innermost_own(frames)
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        file, line = error.filename, error.lineno
    text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    is_in_the_code = (
        isinstance(error, ImportError | NameError)
        or (isinstance(error, SyntaxError) and error.filename == file)
        or text.startswith("AttributeError: module ")
    )
    return Failure(
        text if cause is error or str(cause) in text else f"{text}, from {type(cause).__name__}: {cause}",
        place(file, line),
        _need(chain, file, is_in_the_code=is_in_the_code),
        is_in_the_code,
        is_the_users=bool(frames) and frames[-1].filename == file,
        missing_module=(error.name or "") if isinstance(error, ModuleNotFoundError) else "",
    )


def at_the_network() -> Failure:
    return Failure(
        "it opens a connection", place(*_innermost_own(traceback.extract_stack())), "the network or a sidecar"
    )


def watch_variables() -> None:
    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            try:
                return str(super().__getitem__(name))
            except KeyError:
                files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
                _UNSET[name] = next((file for file in files if not file.endswith((">", "/os.py", "_abc.py"))), "")
                raise

    os.environ.__class__ = Watched


def _need(chain: Sequence[BaseException], file: str, *, is_in_the_code: bool) -> str:
    said = " ".join(map(str, chain))
    if _NO_GPU.search(said):
        return "a GPU"
    if isinstance(chain[0], ModuleNotFoundError):
        absent = (path for path in map(Path, sys.path) if path.is_absolute() and path.suffix != ".zip")
        if folder := next((path for path in absent if not path.exists() and "__editable__" not in path.name), None):
            return f"the folder {folder}"
    if is_in_the_code:
        return ""
    if names := [name for name, asker in _UNSET.items() if asker == file or re.search(rf"\b{re.escape(name)}\b", said)]:
        return f"the variable {' or '.join(names[-3:])}"
    return "a file or a mount" if any(isinstance(error, OSError) for error in chain) else ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _innermost_own(frames: Sequence[traceback.FrameSummary]) -> tuple[str, int | None]:
    """Installed code stands in, if the user's code is installed too."""
    real = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS[:2])]
    own = [frame for frame in real if not frame.filename.startswith(_NOT_THE_USERS)]
    own = own or [frame for frame in real if "-packages/" in frame.filename]
    return (own[-1].filename, own[-1].lineno) if own else ("", None)


def place(file: str, line: int | None) -> str:
    return f"{file.removeprefix(f'{Path.cwd()}/').removeprefix('./')}, line {line}" if file else ""

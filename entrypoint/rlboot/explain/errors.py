"""Find the first real error in a log, for a failure that has no known cause."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from rlboot.explain import tracebacks
from rlboot.explain.quotations import is_quotation, was_caught

_FATAL = (
    *(b"unhandled exception: ", b"llvm error: "),
    *(b"segmentation fault", b"fatal python error", b"fatal error: ", b"what():  ", b"check failed: "),
    *(b"panicked at ", b"error: unrecognized arguments", b"error: argument ", b"error: the following arguments"),
    # Hydra prints these with no traceback.
    *(b"cannot find primary config", b"': could not find '", b"mismatched input '", b"no viable alternative at input"),
    *(b"missing mandatory value: ", b"error parsing override", b"could not override '"),
)
_LOGGED = (
    *(b"nccl warn ", b"command not found", b"no such file or directory", b"permission denied", b": unbound variable"),
    *(b"(core dumped)", b" killed  ", b"died with <signal", b"bad substitution", b"can't open file '"),
    *(b"sigterm received at", b"sigsegv received at", b"sigbus received at", b"illegal instruction"),
)
_RELAYED = (b"a worker died or was killed",)
_FRAME = b'.py", line '
PHRASES = frozenset({b"error", b"exception", _FRAME, *_FATAL, *_LOGGED, *_RELAYED})

_WINDOW = 32 * 1024  # bytes that are kept on each side of an error, for its traceback
_LINE_BYTES = 1000  # the start of a line, which decides what it is
_LINES_AFTER_A_FRAME = 3  # its source, the carets under that, and an exception, whose name can be any
_ENDS_OF_A_FLOOD = 20  # lines. Only the first and the last logged error are kept, so those between can be skipped.
_HINT_OF_AN_EXCEPTION = re.compile(rb"rror|xception|\.[A-Z]")
_FRAME_BYTES = _LINES_AFTER_A_FRAME * _LINE_BYTES
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LOGGED_AS_AN_ERROR = re.compile(rb"\b(?:ERROR|FATAL|CRITICAL)\b|(?:^|[ \]])[Ee]rror: |\[E\d{3,4} |^Error \w")
# What says only that something else failed.
_SYMPTOM = re.compile(
    rb"RayTaskError|Actor(?:Died|Unavailable)Error|RayActorError|WorkerCrashedError|OwnerDiedError|Engine\w*DeadError"
    rb"|EngineGenerateError|ChildFailedError|ProcessExitedException|SignalException|CalledProcessError|CancelledError"
    rb"|ServerDisconnectedError|BrokenPipeError|EOFError|ConnectionResetError|ncclRemoteError|remote process exited"
    rb"|(?:reset|closed) by (?:remote )?peer|Connection (?:refused|aborted|was likely closed)|RemoteDisconnected"
    rb"|[Ss]ee (?:the )?(?:root cause|stack trace)|check the stack trace|initialization failed due to an exception"
    rb"|A worker died|(?:srun|slurmstepd): error: .*(?:Exited|Terminated|CANCELLED)|failed \(exitcode"
    rb"|collective operation timeout|wait timeout after|server can't be reached"
)
_NO_ERROR = re.compile(rb"Traceback \(most|File \"|Exception ignored|[Rr]etrying|Error executing job|HYDRA_FULL_ERROR")


class _Kind(IntEnum):
    """The most telling first."""

    RAISED = 0
    LOGGED = 1
    SYMPTOM = 2


@dataclass
class _Error:
    before: bytes
    onward: bytes  # from the start of its line


class Errors:
    """Keeps the first error of each kind since the last step, and again from where the trainer says that it crashed."""

    def __init__(self, at_a_crash: tuple[bytes, ...], at_progress: tuple[bytes, ...]) -> None:
        self._at_a_crash, self._at_progress = at_a_crash, at_progress
        self._has_crashed = False
        self._kept: dict[tuple[_Kind, bool], _Error] = {}  # by its kind, and whether it is the later of two
        self._tail = b""

    def read(self, text: bytes, present: set[bytes]) -> None:
        """`present` holds those that the text has, of PHRASES and of the phrases that this was made with."""
        for error in self._kept.values():
            error.onward += text[: max(0, _WINDOW - len(error.onward))]
        if present & PHRASES or self._follows_a_frame() or (self._kept and present.intersection(self._at_progress)):
            self._search(text, text.lower(), present)
        self._tail = self._window_before(text, len(text))

    def first(self, *, only_raised: bool = False) -> str:
        """An early error may have been harmless, so the one that the job ended with follows it if that is another."""
        errors = [error for (kind, _), error in self._kept.items() if kind == _Kind.RAISED]
        if not errors and not only_raised:
            errors = [self._kept[key] for key in sorted(self._kept) if key != (_Kind.SYMPTOM, True)]
        lines: dict[str, str] = {}
        for line in (line for error in errors for line in tracebacks.quote(error.before, error.onward)):
            lines.setdefault(tracebacks.without_prefix(line), line)
        return "\n".join(lines.values())

    def _search(self, text: bytes, lowered: bytes, present: set[bytes]) -> None:
        start = 0
        if not self._has_crashed:  # Ray forwards lines late, so a step after a crash excuses nothing
            crash = min((lowered.find(each) for each in present.intersection(self._at_a_crash)), default=len(text))
            progress = max((lowered.rfind(each, 0, crash) for each in self._at_progress if each in present), default=-1)
            if progress >= 0:
                self._kept.clear()
            start = text.rfind(b"\n", 0, crash) + 1
            self._keep_errors(text, self._suspects(present, lowered, max(0, progress), start))
            self._has_crashed = crash < len(text)
        self._keep_errors(text, self._suspects(present, lowered, start, len(text)))

    def _keep_errors(self, text: bytes, starts: Iterator[int]) -> None:
        if (_Kind.RAISED, self._has_crashed) in self._kept:
            return
        lines = [(start, text[start : start + _LINE_BYTES].partition(b"\n")[0]) for start in starts]
        if len(lines) > 2 * _ENDS_OF_A_FLOOD:
            middle = slice(_ENDS_OF_A_FLOOD, -_ENDS_OF_A_FLOOD)
            lines[middle] = [(start, line) for start, line in lines[middle] if _may_be_raised(line)]
        for start, line in lines:
            if (kind := _kind_of(line)) is not None:
                is_later = self._has_crashed if kind == _Kind.RAISED else (kind, False) in self._kept
                self._kept[kind, is_later] = _Error(self._window_before(text, start), text[start : start + _WINDOW])
                if kind == _Kind.RAISED:
                    return

    def _suspects(self, present: set[bytes], lowered: bytes, start: int, end: int) -> Iterator[int]:
        """Where each line that may be an error starts. Of those that differ only in numbers, one stands for all."""
        phrases, at = (present & PHRASES) - {_FRAME}, 0
        has_frames = _FRAME in present or self._follows_a_frame()
        masked = b"\n" + lowered[start:end].translate(_DIGITS_AS_ZERO)
        for line in dict.fromkeys(masked.split(b"\n")[1:-1]):
            is_named = any(phrase in line for phrase in phrases)
            if is_named or (has_frames and b": " in line):
                at = masked.find(b"\n%b\n" % line, at)
                if is_named or self._follows_a_frame(lowered, start + at):
                    yield start + at

    def _follows_a_frame(self, text: bytes = b"", start: int = 0) -> bool:
        before = self._tail[-_FRAME_BYTES:] + text[max(0, start - _FRAME_BYTES) : start]
        at = before.rfind(_FRAME)
        return at >= 0 and before.count(b"\n", at) <= _LINES_AFTER_A_FRAME

    def _window_before(self, text: bytes, end: int) -> bytes:
        return (self._tail + text[max(0, end - _WINDOW) : end])[-_WINDOW:]


def _may_be_raised(line: bytes) -> bool:
    return bool(_HINT_OF_AN_EXCEPTION.search(line)) or any(map(line.lower().__contains__, _FATAL))


def _kind_of(line: bytes) -> _Kind | None:
    lowered = line.lower()
    if raised := tracebacks.EXCEPTION.search(line):
        kind, at = _Kind.RAISED, raised.start("name")
    elif phrase := next((each for each in (*_FATAL, *_LOGGED, *_RELAYED) if each in lowered), None):
        kind, at = _Kind.RAISED if phrase in _FATAL else _Kind.LOGGED, lowered.find(phrase)
    elif logged := _LOGGED_AS_AN_ERROR.search(line):
        kind, at = _Kind.LOGGED, logged.start()
    else:
        return None
    if was_caught(line[:at]) or is_quotation(line, line[:at]) or _NO_ERROR.search(line, 0, at if raised else len(line)):
        return None
    if b"RayTaskError" in line and b"ray::" in line:  # Ray's wrapper, which the error itself follows
        return None
    return _Kind.SYMPTOM if _SYMPTOM.search(line) else kind

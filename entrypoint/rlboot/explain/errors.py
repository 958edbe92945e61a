"""Find the first real error in a log, for a failure that has no known cause."""

from dataclasses import dataclass

from rlboot.explain import suspects, tracebacks
from rlboot.explain.kinds import Kind
from rlboot.explain.matching import excerpt

_FRAME = b'.py", line '
PHRASES = suspects.PHRASES | {_FRAME}

_WINDOW = 32 * 1024  # bytes that are kept on each side of an error, for its traceback
_LINES_AFTER_A_FRAME = 3  # its source, the carets under that, and an exception, whose name can be any
_FRAME_BYTES = _LINES_AFTER_A_FRAME * suspects.LINE_BYTES


@dataclass
class _Error:
    before: bytes
    onward: bytes  # from the start of its line

    def is_nccls(self) -> bool:
        return b"nccl" in self.onward.partition(b"\n")[0].lower()


class Errors:
    """Keeps the first error of each kind since the last step, and again from where the trainer says that it crashed."""

    def __init__(self, at_a_crash: tuple[bytes, ...], at_progress: tuple[bytes, ...]) -> None:
        self._at_a_crash, self._at_progress = at_a_crash, at_progress
        self._has_crashed = False
        self._kept: dict[tuple[Kind, bool], _Error] = {}  # by its kind, and whether it is the later of two
        self._tail = b""

    def read(self, text: bytes, present: set[bytes]) -> None:
        """`present` holds those that the text has, of PHRASES and of the phrases that this was made with."""
        for error in self._kept.values():
            error.onward += text[: max(0, _WINDOW - len(error.onward))]
        if present & PHRASES or self._follows_a_frame() or (self._kept and present.intersection(self._at_progress)):
            self._search(text, present)
        self._tail = self._window_before(text, len(text))

    def first(self, *, only_raised: bool = False) -> str:
        """An early error may have been harmless, so the one that the job ended with follows it if that is another."""
        errors = [error for (kind, _), error in self._kept.items() if kind == Kind.RAISED]
        if not errors and not only_raised:
            errors = [self._kept[key] for key in sorted(self._kept) if key != (Kind.SYMPTOM, True)]
        elif (warning := self._kept.get((Kind.FROM_NCCL, False))) and (not errors or any(map(_Error.is_nccls, errors))):
            errors.insert(0, warning)  # NCCL's exceptions say only which class of call failed
        lines: dict[str, str] = {}
        for line in (line for error in errors for line in tracebacks.quote(error.before, error.onward)):
            lines.setdefault(tracebacks.without_prefix(line), line)
        return "\n".join(lines.values())

    def last_line(self) -> str:
        """Unless it is a step's."""
        line = self._tail.rstrip().rpartition(b"\n")[2]
        return "" if any(phrase in line.lower() for phrase in self._at_progress) else excerpt(b"", line)

    def _search(self, text: bytes, present: set[bytes]) -> None:
        start = 0
        if not self._has_crashed:  # Ray forwards lines late, so a step after a crash excuses nothing
            lowered = text.lower()
            crash = min((lowered.find(each) for each in present.intersection(self._at_a_crash)), default=len(text))
            progress = max((lowered.rfind(each, 0, crash) for each in self._at_progress if each in present), default=-1)
            if progress >= 0:
                self._kept.clear()
            start = text.rfind(b"\n", 0, crash) + 1
            self._keep_errors(text, present, text.find(b"\n", progress) + 1 if progress >= 0 else 0, start)
            self._has_crashed = crash < len(text)
        self._keep_errors(text, present, start, len(text))

    def _keep_errors(self, text: bytes, present: set[bytes], start: int, end: int) -> None:
        if start >= end or (Kind.RAISED, self._has_crashed) in self._kept:
            return
        found = suspects.Suspects(text[start:end], present, lambda at: self._follows_a_frame(text, start + at))
        starts: dict[tuple[Kind, bool], int] = {}
        for at, kind in found.errors():
            is_second = (kind, False) in self._kept or (kind, False) in starts
            starts[kind, self._has_crashed if kind == Kind.RAISED else is_second] = start + at
            if kind == Kind.RAISED:
                break
        for key, at in starts.items():
            self._kept[key] = _Error(self._window_before(text, at), text[at : at + _WINDOW])

    def _follows_a_frame(self, text: bytes = b"", start: int = 0) -> bool:
        before = self._tail[-_FRAME_BYTES:] + text[max(0, start - _FRAME_BYTES) : start]
        at = before.rfind(_FRAME)
        return at >= 0 and before.count(b"\n", at) <= _LINES_AFTER_A_FRAME

    def _window_before(self, text: bytes, end: int) -> bytes:
        return (self._tail + text[max(0, end - _WINDOW) : end])[-_WINDOW:]

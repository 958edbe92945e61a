"""Find the few lines of a block that are worth keeping as errors, without a close look at each line of a flood."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from rlboot.explain import kinds
from rlboot.explain.kinds import Kind
from rlboot.explain.quotations import was_caught

_HINTS = (b"error", b"exception", b".cc:", b".cpp:")
PHRASES = frozenset({*_HINTS, kinds.FROM_NCCL, *kinds.FATAL, *kinds.LOGGED, *kinds.RELAYED})
LINE_BYTES = 1000  # the start of a line, which decides what it is

_ENDS_OF_A_FLOOD = 20  # lines. Only the first and the last logged error are kept, so those between can be skipped.
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
# For lines whose digits are all 0. Each starts with plain text, which is found many times faster than a choice.
_RAISED = [
    *(re.compile(rb"%b(?=[:(]|[^\S\n]*\n)" % name) for name in (b"Error", b"Exception", b"StopIteration")),
    re.compile(rb"\.(?:[A-Z]\w{1,80}|[a-z]{0,20}error): "),
    *map(re.compile, (b"F0000? 00:", b",000 [CF] ")),
]
_LEVELS = [re.compile(mark) for mark in (b"ERROR", b"FATAL", b"CRITICAL", b"rror:? ", b"E000", b",000 E ")]


class Suspects:
    """Of lines that differ only in their numbers, the first stands for all."""

    def __init__(self, text: bytes, present: set[bytes], follows_a_frame: Callable[[int], bool]) -> None:
        """`present` holds those of PHRASES that the text may have. `follows_a_frame` takes the start of a line."""
        self._masked = b"\n" + text.translate(_DIGITS_AS_ZERO)
        self._distinct = b"\n".join(dict.fromkeys(self._masked.split(b"\n"))) + b"\n"
        self._lowered = self._distinct.lower()
        self._present, self._follows_a_frame = present & PHRASES, follows_a_frame

    def errors(self) -> list[tuple[int, Kind]]:
        """Where each starts, in order: the first that was raised, and at least the first and last that were logged."""
        found = dict(self._until(Kind.RAISED, self._lines(self._marks(kinds.FATAL, _RAISED), skip_caught=True)))
        for kind, marks in (
            (Kind.FROM_NCCL, self._marks([kinds.FROM_NCCL])),
            (Kind.LOGGED, self._marks(kinds.LOGGED, _LEVELS)),
            (Kind.SYMPTOM, self._marks(kinds.RELAYED)),
        ):
            for from_one_end in (marks, reversed(marks)):
                found.update(self._until(kind, islice(self._lines(from_one_end), _ENDS_OF_A_FLOOD)))
        return sorted(found.items())

    def _marks(self, phrases: Iterable[bytes], patterns: Iterable[re.Pattern[bytes]] = ()) -> list[int]:
        searches = [re.finditer(re.escape(phrase), self._lowered) for phrase in self._present.intersection(phrases)]
        searches += [pattern.finditer(self._distinct) for pattern in patterns]
        return sorted(mark.start() for search in searches for mark in search)

    def _lines(self, marks: Iterable[int], *, skip_caught: bool = False) -> Iterator[bytes]:
        start = end = 0
        for at in marks:
            if not start <= at < end:
                start, end = self._distinct.rfind(b"\n", 0, at) + 1, self._distinct.find(b"\n", at)
                if not (skip_caught and was_caught(self._distinct[start:at])):
                    yield self._distinct[start:end]

    def _until(self, wanted: Kind, lines: Iterator[bytes]) -> Iterator[tuple[int, Kind]]:
        for line in lines:
            if (kind := kinds.kind_of(line[:LINE_BYTES])) is None:
                continue
            start = self._masked.find(b"\n%b\n" % line)
            if any(map(line.lower().__contains__, self._present)) or self._follows_a_frame(start):
                yield start, kind
                if kind == wanted:
                    return

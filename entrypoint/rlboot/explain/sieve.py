"""Which of a hundred phrases a text holds, in a few passes over it and not a hundred."""

from collections.abc import Iterable

_WORD = 8
_LOWER_CASE = bytes(range(256)).lower()


class Sieve:
    """Read as an array of eight-byte words, a text has a whole word inside any phrase of fifteen bytes that it holds.

    So one set intersection names the long phrases that may be there, and only those and the short ones are looked for.
    """

    def __init__(self, phrases: Iterable[bytes]) -> None:
        """Each is in lower case, and on one line."""
        self._shapes = {phrase: _shape(phrase) for phrase in phrases}
        self._short = {phrase for phrase, shape in self._shapes.items() if len(shape) < 2 * _WORD - 1}
        self._by_word: dict[int, set[bytes]] = {}
        for phrase in self._shapes.keys() - self._short:
            shape = self._shapes[phrase]
            for offset in range(_WORD):
                self._by_word.setdefault(_words(shape[offset:])[0], set()).add(phrase)
        self._telling = frozenset(self._by_word)

    def found_in(self, text: bytes) -> set[bytes]:
        # Most lines of a log differ only in their numbers, and one of each kind is enough.
        kinds = b"\n".join(set(_shape(text).split(b"\n")))
        suspects = self._short.union(*(self._by_word[word] for word in self._telling.intersection(_words(kinds))))
        likely = [phrase for phrase in suspects if self._shapes[phrase] in kinds]
        lowered = text.lower() if likely else b""
        return {phrase for phrase in likely if phrase in lowered}


def _shape(text: bytes) -> bytes:
    return text.translate(_LOWER_CASE, b"0123456789")


def _words(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) - len(text) % _WORD].cast("Q")

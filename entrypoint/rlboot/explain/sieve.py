"""Find which of many phrases a text contains, without one pass over the text for each phrase."""

from collections.abc import Iterable

_WORD = 8
_LOWER_CASE = bytes(range(256)).lower()


class Sieve:
    """A prefilter. Wherever a phrase of 15 bytes or more occurs in a text, it covers an aligned 8-byte word of it.

    So one set intersection finds the long phrases that may occur. Only those and the short ones are searched for.
    """

    def __init__(self, phrases: Iterable[bytes]) -> None:
        """Each phrase must be in lower case, and on one line."""
        self._normalised = {phrase: _normalise(phrase) for phrase in phrases}
        self._short = {phrase for phrase, normalised in self._normalised.items() if len(normalised) < 2 * _WORD - 1}
        # For each way that a phrase can be aligned, all the words that it then covers, under the first of them.
        self._by_word: dict[int, list[tuple[bytes, frozenset[int]]]] = {}
        for phrase in self._normalised.keys() - self._short:
            for words in (_words(self._normalised[phrase][offset:]) for offset in range(_WORD)):
                self._by_word.setdefault(words[0], []).append((phrase, frozenset(words)))
        self._known_words = frozenset(word for ways in self._by_word.values() for _, words in ways for word in words)

    def found_in(self, text: bytes) -> set[bytes]:
        # Most lines of a log differ only in their numbers, so duplicates are dropped once digits are removed.
        distinct = b"\n".join(set(_normalise(text).split(b"\n")))
        seen = self._known_words.intersection(_words(distinct))
        candidates = self._short.union(
            phrase for first in seen for phrase, words in self._by_word.get(first, ()) if words <= seen
        )
        likely = [phrase for phrase in candidates if self._normalised[phrase] in distinct]
        lowered = text.lower() if likely else b""
        return {phrase for phrase in likely if phrase in lowered}


def _normalise(text: bytes) -> bytes:
    return text.translate(_LOWER_CASE, b"0123456789")


def _words(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) - len(text) % _WORD].cast("Q")

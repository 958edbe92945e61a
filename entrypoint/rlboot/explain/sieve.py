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
        self._by_word: dict[int, set[bytes]] = {}
        for phrase in self._normalised.keys() - self._short:
            normalised = self._normalised[phrase]
            for offset in range(_WORD):
                self._by_word.setdefault(_words(normalised[offset:])[0], set()).add(phrase)
        self._known_words = frozenset(self._by_word)

    def found_in(self, text: bytes) -> set[bytes]:
        # Most lines of a log differ only in their numbers, so duplicates are dropped once digits are removed.
        distinct = b"\n".join(set(_normalise(text).split(b"\n")))
        candidates = self._short.union(
            *(self._by_word[word] for word in self._known_words.intersection(_words(distinct)))
        )
        likely = [phrase for phrase in candidates if self._normalised[phrase] in distinct]
        lowered = text.lower() if likely else b""
        return {phrase for phrase in likely if phrase in lowered}


def _normalise(text: bytes) -> bytes:
    return text.translate(_LOWER_CASE, b"0123456789")


def _words(text: bytes) -> memoryview:
    return memoryview(text)[: len(text) - len(text) % _WORD].cast("Q")

"""Which of rlboot's warnings are worth showing: each once, however many nodes or steps repeat it."""

import re

_WARNING = re.compile(r"(?:[\w-]+: )?warning: .*")  # preflight puts its check's name first
_RAYS_COUNT = re.compile(r" ?\[repeated \d+x across cluster\].*")
_NUMBERED = re.compile(r"\b[a-z]*\d\w*")
_MOST_OF_A_KIND = 5


class Warnings:
    def __init__(self) -> None:
        self._shown: dict[str, tuple[str, set[str]]] = {}  # for each kind: the first node to say it, and its variants
        self._awaiting_a_fix: set[str] = set()

    def is_news(self, node: str, words: str) -> bool:
        """Takes all that rlboot says. True for a new warning, and for the fix below one."""
        if words.startswith("    "):
            return node in self._awaiting_a_fix
        self._awaiting_a_fix.discard(node)
        if not _WARNING.match(words):
            return False
        words = _RAYS_COUNT.sub("", words)
        first, variants = self._shown.setdefault(_NUMBERED.sub("", words), (node, set()))
        if node != first or words in variants or len(variants) >= _MOST_OF_A_KIND:
            return False
        variants.add(words)
        self._awaiting_a_fix.add(node)
        return True

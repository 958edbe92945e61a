"""One row of a user's file, and the account of all that is changed or left out on the way."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rltrain.data import DataError

CHATS = ("messages", "conversations", "conversation")
QUESTIONS = ("question", "problem", "prompt", *CHATS, "query", "instruction")
ANSWERS = ("answer", "solution", "ground_truth", "final_answer")

# In JSON, the single backslash of \frac, \boxed, \times, \right or \neq makes a control character.
_CONTROL = re.compile(
    r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]"
    r"|\t(?=imes\b|ext[a-z]{0,2}\{|heta\b|frac\{|riangle\b|an[(\\^])"
    r"|\r(?=ight|ho\b|angle\b)|\n(?=abla\b)|(?<= )\n(?=eq )"
)


@dataclass(frozen=True)
class Record:
    where: str
    content: Any
    separator: str = ""  # of its file, which hints at how that writes numbers

    @property
    def columns(self) -> Mapping[str, str]:
        """Each name as it is written, by its plain form."""
        try:
            return plain_names(tuple(self.content)) if isinstance(self.content, dict) else {}
        except ValueError as twins:
            raise DataError(f"{self.where} has {twins}.", "Remove or rename one.") from None

    def column_of(self, *names: str) -> str | None:
        """The first of these that has a value, whatever the letter case of its name."""
        columns = self.columns
        return next(
            (columns[name] for name in names if name in columns and is_filled(self.content[columns[name]])), None
        )

    def first_of(self, *names: str) -> Any:
        return self.content[column] if (column := self.column_of(*names)) else None

    def note_stand_ins(self, account: "Account", *choices: tuple[str | None, Sequence[str]]) -> None:
        """Each choice is the column that was taken, and the names in their order."""
        columns = self.columns
        for taken, names in choices:
            if taken and taken != (first := next(columns[name] for name in names if name in columns)):
                account.note(f"The column {first!r} is empty, so {taken!r} is used", self.where)

    def checked(self, text: str, what: str) -> str:
        if found := _CONTROL.search(text):
            near = text[found.start() : found.start() + 8]
            fix = r"Remove it. In JSON, LaTeX needs two backslashes, as in \\frac."
            raise DataError(f"{self.where}: the {what} has a control character, at {near!a}.", fix)
        return text


@lru_cache(maxsize=256)
def plain_names(names: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if (plain := plain_name(name)) in found:
            raise ValueError(f"two columns of one name, {found[plain]!r} and {name!r}")
        found[plain] = name
    return found


def plain_name(name: object) -> str:
    return str(name).strip("\ufeff \t\xa0").lower().replace(" ", "_")


def is_filled(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None and value != []


class Account:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def note(self, what: str, example: str) -> None:
        self._counts[what] += 1
        self._examples.setdefault(what, example)

    def lines(self) -> list[str]:
        return [
            f"{what}: {self._examples[what]}" + f", and {times - 1:,} more" * (times > 1)
            for what, times in self._counts.items()
        ]

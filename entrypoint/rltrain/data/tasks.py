"""The two kinds of problem that verl has a reward for: which fits a file, and each answer's ground truth."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from rltrain.data import SPLITS, DataError, Row, chat, numbers, parquet
from rltrain.data.numbers import COMMA, POINT
from rltrain.data.records import ANSWERS, QUESTIONS, Account, Record, is_filled

__all__ = ["GSM8K", "MATH", "SPLITS", "TASKS", "Maths", "Row", "Task", "write"]

_MAX_WORDS = 3  # a reward that compares text would never be earned for a sentence
_LONGEST_NUMBER = 290  # verl reads a response's last 300 characters
_OWN_REWARD = "For a reward of your own, pass --own-reward."
_IS_ALGEBRA = re.compile(r"\\|e[-+]")  # as in \$18.90 or 2e+1, which that reward takes as they are
_LEAD_IN = re.compile(r"(the )?(final )?answer( is:?|:) +", re.IGNORECASE)
_FULL_WIDTH = {0xFF10 + digit: str(digit) for digit in range(10)} | dict.fromkeys(map(ord, "\u200b\ufeff"), "")
_WRAPPED = re.compile(r"\$\$?([^$]+)\$\$?\.?|\\\((.+)\\\)\.?|\*\*([^*]+)\*\*\.?")


@dataclass(frozen=True)
class Task:
    hub_name: str  # also the data_source by which verl picks its reward
    hub_config: str
    instruction: str  # it asks for exactly the marker that verl's reward looks for
    expected_ending: str

    def rows(self, records: Iterable[Record], split: str) -> list[Row]:
        maths, records = Maths(self), list(records)
        for record in records:
            maths.survey(record)
        return [maths.row(record, split, index, Account()) for index, record in enumerate(records)]


GSM8K = Task(
    "openai/gsm8k",
    "main",
    'Work it out step by step, then end with "#### " and the final number.',
    '"#### " and a number such as 1234.5',
)
MATH = Task(
    "DigitalLearningGmbH/MATH-lighteval",
    "default",
    "Work it out step by step, then put the final answer in \\boxed{}.",
    'the result in \\boxed{}, or after "#### "',
)
TASKS = {"gsm8k": GSM8K, "math": MATH}


class Maths:
    """Rows for one of verl's own rewards. It surveys all records first, since any may decide how others are read."""

    def __init__(self, task: Task | None = None) -> None:
        self._given, self._first_text = task, ""
        self._rows = self._texts = 0
        self._marks: dict[str, set[str]] = {}  # for each separator, the decimal marks that some cell cannot do without

    @property
    def task(self) -> Task:
        return self._given or (MATH if self._first_text else GSM8K)

    def __str__(self) -> str:
        others = f", as with {self._texts - 1:,} of the other {self._rows - 1:,} rows"
        why = f"the answer in {self._first_text} is not a number{others}" if self._texts else "every answer is a number"
        return f"They get verl's reward for {self.task.hub_name}" + f", since {why}" * (not self._given)

    def survey(self, record: Record) -> None:
        self._rows += 1
        if not isinstance(answer := record.first_of(*ANSWERS) if record.column_of(*ANSWERS) else _reply(record), str):
            return
        final = _final(answer)
        if len(marks := [mark for mark in (POINT, COMMA) if numbers.plain(final, mark)]) == 1:
            self._marks.setdefault(record.separator, set()).update(marks)
        if not (marks or numbers.never_earned(final) or numbers.is_disguised(final)):
            self._first_text, self._texts = self._first_text or record.where, self._texts + 1

    def row(self, record: Record, split: str, index: int, account: Account) -> Row:
        asked, answered = record.column_of(*QUESTIONS), record.column_of(*ANSWERS)
        messages, reply = chat.prompt_in(record, asked) if asked else ([], None)
        if not (messages and is_filled(value := record.content[answered] if answered else reply)):
            raise _incomplete(record, "answer" if messages else "question")
        answer = _as_text(value, record)
        truth = self._truth(record, answer, is_typed=not isinstance(value, str), account=account)
        for column, cell in record.content.items() if len(record.content) > 2 else ():
            if column not in (asked, answered) and is_filled(cell):
                account.note(f"The column {column!r} is not used, and the model never sees it", record.where)
        record.note_stand_ins(account, (asked, QUESTIONS), (answered, ANSWERS))
        if reply and answered:
            account.note(f"The last reply in {asked!r} is not used", record.where)
        last = next(each for each in reversed(messages) if each["role"] == "user")
        last["content"] = f"{last['content'].strip()}\n{self.task.instruction}"
        return {
            "data_source": self.task.hub_name,
            "prompt": messages,
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": truth},
            "extra_info": {"split": split, "index": index, "answer": answer},
        }

    def _truth(self, record: Record, answer: str, *, is_typed: bool, account: Account) -> str:
        final, task = _final(answer), self.task

        def refusal(what: str, fix: str) -> DataError:
            return DataError(f"{record.where}: the answer ends in {final[-40:]!r}{what}.", fix)

        if task is MATH and "\\boxed" in answer:
            truth = _boxed(answer)
            if truth and truth != (truth := numbers.in_a_box(truth)):
                account.note("An answer is read as a plain number", f"{record.where}, as {truth[:40]}")
        elif fault := numbers.never_earned(final):
            raise refusal(f", which {fault[0]}", fault[1])
        elif not (mark := POINT if is_typed else self._mark(record.separator, final)):
            readings = " or ".join(filter(None, (numbers.plain(final, each) for each in (POINT, COMMA))))
            raise refusal(
                f", which in a file with semicolons may be {readings}", "Save it with commas and decimal points."
            )
        elif truth := None if task is MATH and _IS_ALGEBRA.search(final) else numbers.plain(final, mark):
            if truth != final:
                account.note("An answer is read as a plain number", f"{record.where}, {final[:40]!r} as {truth[:40]}")
        elif task is MATH and not _is_prose(final):
            truth = final
            if numbers.is_disguised(final) or numbers.plain(final, COMMA):
                account.note("An answer earns the reward only word for word", f"{record.where}, {final[:40]!r}")
        if not (truth and can_be_earned(task, truth)):
            raise refusal("", f"End it with {task.expected_ending}. {_OWN_REWARD}")
        return truth

    def _mark(self, separator: str, final: str) -> str | None:
        """None if the cell could be read either way. Spreadsheets use semicolons where the decimal mark is a comma."""
        marks = self._marks.get(separator, set())
        if marks == {COMMA} and separator in (";", "\t", "|") and not self._texts:  # among text, 2,3 may be a list
            return COMMA
        readings = {numbers.plain(final, mark) for mark in (POINT, COMMA)} - {None} if separator == ";" else ()
        return None if len(readings) > 1 and marks != {POINT} else POINT


def can_be_earned(task: Task, truth: str) -> bool:
    """Whether verl's reward finds that text again, in a response that gives it as the instruction asks."""
    if task is GSM8K:
        return numbers.plain(truth) == truth and len(truth) <= _LONGEST_NUMBER
    return bool(truth.strip()) and numbers.in_a_box(truth) == truth and _boxed(f"\\boxed{{{truth}}}") == truth


def write(splits: Mapping[str, Iterable[Row]], folder: Path) -> None:
    parquet.write(((split, row) for split, rows in splits.items() for row in rows), folder)


def _reply(record: Record) -> str | None:
    return chat.prompt_in(record, asked)[1] if (asked := record.column_of(*QUESTIONS)) else None


def _incomplete(record: Record, lacking: str) -> DataError:
    names = ANSWERS if lacking == "answer" else QUESTIONS
    if record.columns.keys() & names:
        about, fix = f"Its {lacking} is empty", "Correct or remove that row."
    else:
        about = f"It has {', '.join(record.columns.values())[:200] or 'no fields'}"
        fix = f"Name a column {' or '.join(names[:2])}. {_OWN_REWARD * (lacking == 'answer')}".strip()
    return DataError(f'{record.where} needs a "question" and an "answer". {about}.', fix)


def _as_text(value: object, record: Record) -> str:
    if isinstance(value, str):
        return record.checked(value, "answer").strip()
    if (
        isinstance(value, int | float | Decimal)
        and not isinstance(value, bool)
        and (isinstance(value, int) or math.isfinite(value))
    ):
        return f"{Decimal(str(value)):f}"  # never 1e-05
    about = f"{str(value)[:40]} is a {type(value).__name__}" if not isinstance(value, float) else f"it is {value}"
    raise DataError(
        f"{record.where} needs an answer that is text or a number, and {about}.", f"Correct it. {_OWN_REWARD}"
    )


def _final(answer: str) -> str:
    """Without what only presents it: a lead-in, bold type, a full stop, or LaTeX's math mode."""
    final = (answer.rpartition("####")[2].strip() or answer.strip()).translate(_FULL_WIDTH)
    final = final[lead.end() :] if (lead := _LEAD_IN.match(final)) else final
    if " " not in final and final.count(".") == 1 and len(final) > 1:
        final = final.removesuffix(".")
    return inner[inner.lastindex or 0].strip() if (inner := _WRAPPED.fullmatch(final)) else final


def _is_prose(final: str) -> bool:
    return "\n" in final or "####" in final or len(re.findall(r"(?<![\\\w])[^\W\d_]{2,}", final)) > _MAX_WORDS


def _boxed(answer: str) -> str | None:
    """The content of the last \\boxed."""
    if not (rest := answer.rpartition("\\boxed")[2].lstrip()).startswith("{"):
        return rest.partition("$")[0].strip()
    depth = 0
    for position, character in enumerate(rest):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return rest[1:position]
    return None

"""The two kinds of problem that verl has a reward for, and the rows that it expects of each."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from rltrain.data import DataError
from rltrain.data.files import Record

SPLITS = ("train", "test")
Row = dict[str, Any]

_NUMBER = re.compile(r"-?([1-9][0-9]{0,2}(,[0-9]{3})+|[0-9]+)(\.[0-9]+)?")
_VERL_FIELDS = ("prompt", "data_source", "reward_model")
_MAX_WORDS = 3  # a reward that compares text would never be earned for a sentence


@dataclass(frozen=True)
class Task:
    hub_name: str  # also the data_source by which verl picks its reward
    hub_folder: str
    instruction: str
    ground_truth: Callable[[str], str | None]
    expected_ending: str

    def rows(self, records: Iterable[Record], split: str) -> list[Row]:
        return [self._row(record, split, index) for index, record in enumerate(records)]

    def _row(self, record: Record, split: str, index: int) -> Row:
        question, answer = _problem(record)
        if not (truth := self.ground_truth(answer)):
            ending = answer.rpartition("####")[2].strip()[-40:]
            raise DataError(f"{record.where}: the answer ends in {ending!r}.", f"End it with {self.expected_ending}.")
        return {
            "data_source": self.hub_name,
            "prompt": [{"role": "user", "content": f"{question}\n{self.instruction}"}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": truth},
            "extra_info": {"split": split, "index": index, "answer": answer},
        }


def _problem(record: Record) -> tuple[str, str]:
    question, answer = record.first_of("question", "problem", "prompt"), record.first_of("answer", "solution")
    if type(answer) in (int, float, Decimal) and math.isfinite(answer):
        answer = f"{Decimal(str(answer)):f}"  # never 1e-05
    if not all(isinstance(text, str) and text.strip() for text in (question, answer)):
        fields = ", ".join(map(str, record.content))[:200] if isinstance(record.content, Mapping) else "no fields"
        raise DataError(f'{record.where} needs a "question" and an "answer". It has {fields}.', "Correct that row.")
    return question.strip(), answer.strip()


def _final_number(answer: str) -> str | None:
    final = answer.rpartition("####")[2].strip()
    # verl compares text, so 1,200.0 has to become 1200.
    return re.sub(r"\.0+$|(\.[0-9]*[1-9])0+$", r"\1", final.replace(",", "")) if _NUMBER.fullmatch(final) else None


def _final_text(answer: str) -> str | None:
    """The content of the last \\boxed, or else what follows ####, or else all of a short answer."""
    _, box, rest = answer.rpartition("\\boxed")
    if not box:
        final = answer.rpartition("####")[2].strip()
        is_prose = "\n" in final or len(re.findall(r"(?<![\\\w])[^\W\d_]{2,}", final)) > _MAX_WORDS
        return None if is_prose else _final_number(final) or final
    if not (rest := rest.lstrip()).startswith("{"):
        return rest.partition("$")[0].strip()
    depth = 0
    for position, character in enumerate(rest):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return rest[1:position]
    return None


# Each instruction asks for exactly the marker that verl's reward looks for.
GSM8K = Task(
    "openai/gsm8k",
    "main",
    'Work it out step by step, then end with "#### " and the final number.',
    _final_number,
    '"#### " and a number such as 1234.5',
)
MATH = Task(
    "DigitalLearningGmbH/MATH-lighteval",
    "data",
    "Work it out step by step, then put the final answer in \\boxed{}.",
    _final_text,
    'the result in \\boxed{}, or after "#### "',
)
TASKS = {"gsm8k": GSM8K, "math": MATH}


def task_for(records: Sequence[Record]) -> tuple[Task | None, str]:
    """The task whose reward fits, and why. None for records that are verl's rows already."""
    if isinstance(records[0].first_of("prompt"), list):
        if short := next((each for each in records if not all(map(each.first_of, _VERL_FIELDS))), None):
            raise DataError(f"{short.where} is in verl's format, which needs {', '.join(_VERL_FIELDS)}.", "Add them.")
        return None, "they are in verl's format"
    if odd := next((record for record in records if not _final_number(_problem(record)[1])), None):
        return MATH, f"the answer in {odd.where} is not a number"
    return GSM8K, "every answer is a number"


def write(splits: Mapping[str, Sequence[Row]], folder: Path) -> None:
    import pyarrow.parquet

    try:
        tables = {split: pyarrow.Table.from_struct_array(pyarrow.array(rows)) for split, rows in splits.items()}
        folder.mkdir(parents=True, exist_ok=True)
        for split, table in tables.items():
            pyarrow.parquet.write_table(table, folder / f"{split}.parquet")
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        raise DataError(
            f"The rows cannot be written as one parquet table: {error}.", "Give each field one type."
        ) from error

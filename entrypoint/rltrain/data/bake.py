"""From files to train.parquet and test.parquet, in two passes: one to see what the rows are, and one to write them."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rltrain.data import SPLITS, DataError, Row, files, parquet
from rltrain.data.own import OwnReward, VerlsFormat
from rltrain.data.records import Account, Record
from rltrain.data.tasks import Maths, Task

Files = Sequence[tuple[Path, str]]  # each with what to call it

_SHARE_HELD_OUT, _MAX_HELD_OUT = 0.05, 500
_SHARE_DROPPED = 0.05
_ROWS_SHOWN, _FAULTS_SHOWN = 2, 10
_ROWS_BETWEEN_REPORTS = 100_000


class Shape(Protocol):
    """As text, it says which reward the rows get."""

    def survey(self, record: Record) -> None: ...

    def row(self, record: Record, split: str, index: int, account: Account) -> Row: ...


@dataclass(frozen=True)
class Source:
    splits: Mapping[str, Files]  # with no test split, some rows are held out
    task: Task | None = None
    own_reward: str | None = None  # the data_source for it
    can_be_corrected: bool = True  # if not, a few bad rows are left out

    def records(self, split: str, account: Account) -> Iterator[Record]:
        return (each for path, label in self.splits[split] for each in files.records(path, label, account))


@dataclass
class Baked:
    reward: str
    rows: Counter[str] = field(default_factory=Counter)
    first: list[Row] = field(default_factory=list)
    account: Account = field(default_factory=Account)


def bake(source: Source, folder: Path, report: Callable[[str], None]) -> Baked:
    shape, sizes = _survey(source, report)
    baked = Baked(str(shape))
    parquet.write(_rows(source, shape, sizes, baked, report), folder)
    return baked


def _survey(source: Source, report: Callable[[str], None]) -> tuple[Shape, Counter[str]]:
    shape, sizes = None, Counter[str]()
    for split, parts in source.splits.items():
        for record in source.records(split, Account()):
            shape = shape or _shape_of(source, record)
            with suppress(DataError):  # the second pass names it, with all the others
                shape.survey(record)
            sizes[split] += 1
            if sizes[split] % _ROWS_BETWEEN_REPORTS == 0:
                report(f"Read {sizes[split]:,} rows of {parts[0][1]}")
            if sizes[split] > files.MOST_ROWS:
                raise DataError(f"{parts[0][1]} is over {files.MOST_ROWS:,} rows.", "Mount data of that size.")
        if not (shape and sizes[split]):
            raise DataError(f"{parts[0][1]} is empty.", "It needs at least one problem.")
    assert shape
    return shape, sizes


def _shape_of(source: Source, first: Record) -> Shape:
    if VerlsFormat.fits(first):
        return VerlsFormat(has_own_reward=bool(source.own_reward))
    return OwnReward(source.own_reward) if source.own_reward else Maths(source.task)


def _rows(
    source: Source, shape: Shape, sizes: Counter[str], baked: Baked, report: Callable[[str], None]
) -> Iterator[tuple[str, Row]]:
    held_out, faults, count = set() if "test" in sizes else _held_out(sizes["train"]), list[DataError](), 0
    numbered = ((split, *each) for split in sizes for each in enumerate(source.records(split, baked.account)))
    for done, (split, number, record) in enumerate(numbered, 1):
        split = "test" if number in held_out else split
        try:
            row = shape.row(record, split, baked.rows[split], baked.account)
        except DataError as fault:
            count, faults = count + 1, [*faults, fault][:_FAULTS_SHOWN]
            baked.account.note("A row is left out", fault.cause.rstrip("."))
            continue
        baked.rows[split] += 1
        baked.first += [row] * (split == "train" and len(baked.first) < _ROWS_SHOWN)
        if done % _ROWS_BETWEEN_REPORTS == 0:
            report(f"Converted {done:,} of {sizes.total():,} rows")
        if not (count and source.can_be_corrected):
            yield split, row
    if count > (0 if source.can_be_corrected else _SHARE_DROPPED * sizes.total()):
        raise _refusal(faults, count, sizes.total())
    if not all(baked.rows[split] for split in SPLITS):
        cause = f"{source.splits['train'][0][1]} has only one problem."
        raise DataError(cause, "It needs at least two: one to train on and one to test on.")


def _held_out(rows: int) -> set[int]:
    """verl needs a test split. The same rows are chosen each time, so that the build stays cached."""
    return set(random.Random(0).sample(range(rows), min(_MAX_HELD_OUT, max(1, round(rows * _SHARE_HELD_OUT)))))


def _refusal(faults: list[DataError], count: int, rows: int) -> DataError:
    if count == 1:
        return faults[0]
    shown = faults[:2] if count == rows else faults  # then it is the file, and not its rows
    causes = itertools.chain([f"{count:,} of {rows:,} rows cannot be used:"], (fault.cause for fault in shown))
    return DataError("\n".join(causes), " ".join(dict.fromkeys(fault.fix for fault in shown)))

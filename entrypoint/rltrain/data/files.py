"""Stream the records of a file, however it was saved."""

import gzip
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from rltrain.data import DataError, tables
from rltrain.data.records import QUESTIONS, Account, Record, plain_name, plain_names

LARGEST_FILE, MOST_ROWS = 1000**3, 5_000_000
_SAMPLE_BYTES = 8 * 1024 * 1024
_ROWS_IN_A_BATCH = 256
_MOUNT_IT = "Mount data of that size, instead of baking it in."


def records(path: Path, label: str, account: Account) -> Iterator[Record]:
    if not (reader := READERS.get(kind_of(path))):
        raise DataError(f"{label} has an unsupported file type.", f"Use one of: {', '.join(READERS)}.")
    if path.stat().st_size > LARGEST_FILE:
        raise DataError(f"{label} is over 1 GB.", _MOUNT_IT)
    try:
        yield from reader(path, label, account)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{label} is truncated, or is not a gzip file.", "Write it again.") from error


def read(path: Path, label: str | None = None) -> list[Record]:
    if not (found := list(records(path, label or str(path), Account()))):
        raise DataError(f"{label or path} is empty.", "It needs at least one problem.")
    return found


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_in(folder: Path, split: str) -> Path | None:
    """The folder's train.* or test.* file."""
    files = {file.name.lower(): file for file in folder.iterdir()} if folder.is_dir() else {}
    names = (split + kind + packed for packed in ("", ".gz") for kind in READERS)
    return next((files[name] for name in names if name in files), None)


def read_text(path: Path) -> str:
    return (content := path.read_bytes()).decode(_encoding(content, str(path)))


def _encoding(content: bytes, label: str) -> str:
    """Only the first bytes are weighed: further on, a √ would count against UTF-8. All must be valid, though."""
    known = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
    if not (best := charset_normalizer.from_bytes(content, 1, 16, 1.0, known, preemptive_behaviour=False).best()):
        raise DataError(f"{label} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return best.encoding.replace("utf_8", "utf_8_sig")


def _unpacked(path: Path) -> IO[bytes]:
    opener: Callable[..., IO[bytes]] = gzip.open if path.suffix.lower() == ".gz" else open  # type: ignore[assignment]
    return opener(path, "rb")


@contextmanager
def _text(path: Path, label: str, account: Account) -> Iterator[IO[str]]:
    with _unpacked(path) as file:
        sample, lines = file.read(_SAMPLE_BYTES), 0
        for chunk in itertools.chain([sample], iter(lambda: file.read(_SAMPLE_BYTES), b"")):
            lines += chunk.count(b"\n")
            _enforce_limits(label, file.tell(), lines * (kind_of(path) != ".json") - 1, "lines")
        if file.tell() > len(sample):  # end it with a line, and not within a character
            sample = sample[: sample.rfind(b"\n\0") + 2] if b"\n\0" in sample else sample.rstrip(bytes(range(128, 256)))
        file.seek(0)
        if (encoding := _encoding(sample, label)) == "cp1252" and (odd := re.search(rb"[\x80-\xff].{0,30}", sample)):
            account.note("Text that is not UTF-8 is read as Windows-1252", f"{label}, {odd[0].decode(encoding)!r}")
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeDecodeError as error:
            cause = (
                f"{label} begins as {encoding}, but has bytes that are not, at {error.object[error.start :][:20]!r}."
            )
            raise DataError(cause, "Save it as UTF-8.") from error


def _enforce_limits(label: str, size: int, rows: int, unit: str = "rows") -> None:
    if size > LARGEST_FILE or rows > MOST_ROWS:
        raise DataError(
            f"{label} is over {f'{MOST_ROWS:,} {unit}' if rows > MOST_ROWS else '1 GB, unpacked'}.", _MOUNT_IT
        )


def _json(path: Path, label: str, account: Account) -> Iterator[Record]:
    """An object on each line, or one document: a list, or an object that holds one."""
    with _text(path, label, account) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        first = list(itertools.islice(lines, 2))
        if (
            len(first) == 2
            and (kind_of(path) != ".json" or first[0][1].rstrip().endswith("}"))
            and _is_an_object(first[0][1])
        ):
            for number, line in itertools.chain(first, lines):
                yield Record(f"{label} line {number}", _parsed(line.lstrip("\ufeff"), label, number))
        elif first:
            start, first = first[0][0], []
            text.seek(0)
            yield from _document(_parsed(text.read(), label), label, start, account)


def _is_an_object(line: str) -> bool:
    return bool(re.match(r'\s*\{\s*["\']', line)) and not line.rstrip().endswith(("[", "{"))


def _document(whole: Any, label: str, line: int, account: Account) -> Iterator[Record]:
    if isinstance(whole, dict):
        lists = [
            key for key, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if not lists or any(plain_name(key) in QUESTIONS for key in whole):
            yield Record(f"{label} line {line}", whole)
            return
        if len(lists) > 1:
            raise DataError(f"{label} has several lists: {', '.join(lists)}.", "Give each split a file, in one folder.")
        for key in whole.keys() - lists:
            account.note(f"The key {key!r} is not used", label)
        whole = whole[lists[0]]
    for number, item in enumerate(whole if isinstance(whole, list) else [whole], 1):
        yield Record(f"{label} item {number}", item)


def _parsed(text: str, label: str, line: int = 0) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')}, at column {error.colno}"
        cause = f"{label} line {line or error.lineno} is not JSON: {reason}."
        raise DataError(cause, "Write one list of objects, or one complete object on each line.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{label}{f' line {line}' * bool(line)} has {error}.", "Correct that.") from error


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        plain_names(tuple(name for name, _value in pairs))
    return found


def _separated(path: Path, label: str, account: Account) -> Iterator[Record]:
    with _text(path, label, account) as text:
        yield from tables.from_text(text, label, account)


def _workbook(path: Path, label: str, account: Account) -> Iterator[Record]:
    import openpyxl

    with _unpacked(path) as file:
        try:
            _enforce_limits(label, sum(each.file_size for each in zipfile.ZipFile(file).infolist()), 0)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
            raise DataError(f"{label} is truncated, or is not an Excel workbook.", "Save it again as .xlsx.") from error
        yield from tables.from_workbook(book, label, account)


def _parquet(path: Path, label: str, _account: Account) -> Iterator[Record]:
    import pyarrow.parquet

    def as_written(column: Any) -> Any:
        """A float32 of 0.1 would otherwise become 0.10000000149011612."""
        return column.cast("string").cast("float64") if column.type == "float32" else column

    numbers = itertools.count(1)
    try:
        with _unpacked(path) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=_SAMPLE_BYTES, pre_buffer=False)
            _enforce_limits(label, 0, table.metadata.num_rows)
            plain_names(tuple(table.schema_arrow.names))
            for batch in table.iter_batches(_ROWS_IN_A_BATCH):
                rows = pyarrow.record_batch(list(map(as_written, batch.columns)), batch.schema.names).to_pylist()
                yield from (Record(f"{label} row {next(numbers)}", row) for row in rows)
    except pyarrow.ArrowException as error:
        raise DataError(f"{label} is truncated, or is not a parquet file.", "Write it again.") from error
    except ValueError as twins:
        raise DataError(f"{label} has {twins}.", "Remove or rename one.") from None


_DECODER = json.JSONDecoder(object_pairs_hook=_without_twins)
READERS: dict[str, Callable[[Path, str, Account], Iterator[Record]]]
READERS = dict.fromkeys((".jsonl", ".ndjson", ".json"), _json) | {".csv": _separated, ".tsv": _separated}
READERS |= {".parquet": _parquet, ".xlsx": _workbook, ".txt": _separated}

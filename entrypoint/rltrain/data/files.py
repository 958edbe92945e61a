"""Read records from parquet, JSON-lines and CSV files, however they were saved."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from rltrain.data import DataError

LARGEST_FILE = 1000**3  # it is read into memory


@dataclass(frozen=True)
class Record:
    where: str
    content: Any

    def first_of(self, *names: str) -> Any:
        """The value of the first of these fields that has one, whatever the letter case of its name."""
        items = self.content.items() if isinstance(self.content, Mapping) else ()
        fields = {str(name).strip().lower(): value for name, value in items}
        return next((fields[name] for name in names if fields.get(name) not in (None, "")), None)


def read(path: Path, label: str | None = None) -> list[Record]:
    if path.suffix.lower() not in READERS:
        raise DataError(f"{path} has an unsupported file type.", f"Use one of: {', '.join(READERS)}.")
    if path.stat().st_size > LARGEST_FILE:
        raise DataError(f"{path} is over 1 GB.", "Mount data of that size, instead of baking it in.")
    if not (records := list(READERS[path.suffix.lower()](path, label or str(path)))):
        raise DataError(f"{label or path} is empty.", "It needs at least one problem.")
    return records


def split_in(folder: Path, split: str) -> Path | None:
    """The folder's train.* or test.* file."""
    files = {file.name.lower(): file for file in folder.iterdir()} if folder.is_dir() else {}
    return next((files[split + suffix] for suffix in READERS if split + suffix in files), None)


def read_text(path: Path) -> str:
    """The one decoder for users' text files. Without the list of encodings, "coûte" is read as "coűte"."""
    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    matches = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=1.0)
    if not (best := matches.best()):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    # On a few lines with a √ in them, its best guess is Windows-1252. But that is never valid UTF-8 by chance.
    return str(next((each for each in matches if each.encoding == "utf_8" and best.encoding == "cp1252"), best))


def _json(path: Path, label: str) -> Iterator[Record]:
    """One object on each line, or one list of them."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        for number, item in enumerate(_parsed(text, label), 1):
            yield Record(f"{label} item {number}", item)
        return
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip():
            yield Record(f"{label} line {number}", _parsed(line, f"{label} line {number}"))


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is not JSON.", "Put one complete object on each line.") from error


def _csv(path: Path, label: str) -> Iterator[Record]:
    text = re.sub(r"^sep=.\s+", "", read_text(path).lstrip())  # Excel's hint
    header = re.split(r"[\r\n]", text, maxsplit=1)[0]
    delimiter = max(",;\t", key=header.count)  # spreadsheets choose by the user's locale
    csv.field_size_limit(LARGEST_FILE)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        (_, names), *rows = [(reader.line_num, cells) for cells in reader] or [(0, [])]
    except csv.Error as error:
        fix = 'Put quotes around the whole cell, and write a quote inside it as "".'
        raise DataError(f"{label} has a stray quote, in or before line {reader.line_num}.", fix) from error
    for line, cells in rows:
        where = f"{label} line {line}"
        if "".join(cells[len(names) :]).strip():
            raise DataError(f"{where} has more cells than the header.", f"Put quotes around text with a {delimiter!r}.")
        if "".join(cells).strip():
            yield Record(where, dict(zip(names, cells, strict=False)))


def _parquet(path: Path, label: str) -> Iterator[Record]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            rows = pyarrow.parquet.ParquetFile(file).read().to_pylist()
    except pyarrow.ArrowException as error:
        raise DataError(f"{label} is truncated, or is not a parquet file.", "Write it again.") from error
    return (Record(f"{label} row {number}", row) for number, row in enumerate(rows, 1))


READERS = {".jsonl": _json, ".ndjson": _json, ".json": _json, ".csv": _csv, ".tsv": _csv, ".parquet": _parquet}

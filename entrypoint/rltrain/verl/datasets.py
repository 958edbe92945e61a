"""A data set's rows, columns and sources, read without loading it."""

import glob
import os
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rltrain.verl.job import Job

SUFFIXES = (".parquet", ".json", ".jsonl")
_LARGEST_JSON = 100 * 1024 * 1024


@dataclass(frozen=True)
class Table:
    path: Path
    rows: int
    columns: tuple[str, ...]
    sources: Counter[str]


def names(job: Job, split: str) -> list[str]:
    """verl's loader takes a ~, unlike the rest of verl."""
    named = job.config[f"data.{split}_files"]
    return [os.path.expanduser(str(name)) for name in (named if isinstance(named, list) else [named])]  # noqa: PTH111


def matches(path: Path) -> list[Path]:
    """verl's loader takes patterns."""
    return [path] if path.exists() else [Path(found) for found in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207


def tables(job: Job, split: str) -> list[Table | None]:
    """None stands for a file that is not at hand. Raises ValueError for one that is, and is not what its name says."""
    found = [matches(job.place.path(name)) for name in names(job, split)]
    return [_read(path) if path else None for paths in found for path in paths or [None]]  # type: ignore[list-item]


def training_rows(job: Job) -> int | None:
    """At most: verl may still filter out long prompts."""
    found = tables(job, "train")
    if job.config["data.custom_cls.path"] or not all(found):
        return None
    rows, limit = sum(table.rows for table in found if table), job.config["data.train_max_samples"] or -1
    return min(rows, limit) if limit > 0 else rows


@cache
def _read(path: Path) -> Table | None:
    import pyarrow.json
    import pyarrow.parquet

    if path.suffix == ".parquet" and path.is_file():
        try:
            file = pyarrow.parquet.ParquetFile(path)
        except pyarrow.ArrowInvalid as error:
            raise ValueError(f"{path} is not a whole parquet file") from error
        columns = tuple(file.schema_arrow.names)
        table = file.read([column for column in columns if column == "data_source"])
        rows = file.metadata.num_rows
    elif path.suffix == ".jsonl" and path.stat().st_size <= _LARGEST_JSON:
        try:
            table = pyarrow.json.read_json(path)
        except pyarrow.ArrowException:  # the trainer's loader is more forgiving
            return None
        columns, rows = tuple(table.column_names), table.num_rows
    else:
        return None
    sources = Counter(map(str, table["data_source"].to_pylist())) if "data_source" in columns else Counter()
    return Table(path, rows, columns, sources)

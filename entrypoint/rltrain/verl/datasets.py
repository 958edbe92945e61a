"""A data set's rows, columns and sources, read without loading it."""

import glob
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from rltrain.verl.run import VerlRun

SUFFIXES = (".parquet", ".json", ".jsonl")
_MAX_JSON_BYTES = 100 * 1024 * 1024
_SAMPLES, _ROWS_TO_SAMPLE, _ROWS_IN_A_BATCH = 3, 64, 1024
_SCORED = ("data_source", "reward_model", "extra_info")


@dataclass(frozen=True)
class Table:
    path: Path
    rows: int
    columns: tuple[str, ...]
    sources: Counter[str]
    fields: dict[str, tuple[str, ...]]  # of each column of objects, or of lists of them. Plain text has none.


def names(run: VerlRun, split: str) -> list[str]:
    """verl's data loader expands ~, unlike the rest of verl."""
    named = run.config[f"data.{split}_files"]
    return [os.path.expanduser(str(name)) for name in (named if isinstance(named, list) else [named])]  # noqa: PTH111


def matches(path: Path) -> list[Path]:
    """verl's data loader expands glob patterns."""
    return [path] if path.exists() else [Path(found) for found in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207


def tables(run: VerlRun, split: str) -> list[Table | None]:
    """None stands for a file that is missing or was not read. Raises ValueError for a corrupt parquet file."""
    found = [matches(run.cluster.path(name)) for name in names(run, split)]
    return [_read(path) if path else None for paths in found for path in paths or [None]]  # type: ignore[list-item]


def training_rows(run: VerlRun) -> int | None:
    """An upper bound: verl may still filter out long prompts."""
    found = tables(run, "train")
    if run.config["data.custom_cls.path"] or not all(found):
        return None
    rows, limit = sum(table.rows for table in found if table), run.config["data.train_max_samples"] or -1
    return min(rows, limit) if limit > 0 else rows


def may_have_column(run: VerlRun, column: str) -> bool:
    found = [table for split in ("train", "val") for table in tables(run, split)]
    return bool(run.config["data.custom_cls.path"]) or any(not table or column in table.columns for table in found)


def samples(run: VerlRun) -> list[dict[str, Any]]:
    """A few rows that a reward can be called on, from as many sources as the files begin with."""
    by_source: dict[str, list[dict[str, Any]]] = {}
    splits = [] if run.config["data.custom_cls.path"] else ["train" if run.trains else "val"]
    for table in [table for split in splits for table in tables(run, split) if table][:_SAMPLES]:
        for row in islice(rows_of(table, *_SCORED), _ROWS_TO_SAMPLE):
            if (
                "data_source" in row
                and isinstance(row.get("reward_model"), dict)
                and "ground_truth" in row["reward_model"]
            ):
                is_usable = isinstance(row.get("extra_info") or {}, dict)
                by_source.setdefault(str(row["data_source"]), []).extend([row] * is_usable)
    return [row for rows in zip_longest(*by_source.values()) for row in rows if row][:_SAMPLES]


def rows_of(table: Table, *wanted: str) -> Iterator[dict[str, Any]]:
    import pyarrow.json
    import pyarrow.parquet

    columns = [column for column in table.columns if column in wanted]
    if table.path.suffix == ".parquet":
        batches = pyarrow.parquet.ParquetFile(table.path).iter_batches(_ROWS_IN_A_BATCH, columns=columns)
    else:
        batches = pyarrow.json.read_json(table.path).select(columns).to_batches(_ROWS_IN_A_BATCH)
    return (row for batch in batches for row in batch.to_pylist())


@cache
def _read(path: Path) -> Table | None:
    import pyarrow.json
    import pyarrow.parquet

    if path.suffix == ".parquet" and path.is_file():
        try:
            file = pyarrow.parquet.ParquetFile(path)
        except pyarrow.ArrowInvalid as error:
            raise ValueError(f"{path} is truncated, or is not a parquet file") from error
        schema, rows = file.schema_arrow, file.metadata.num_rows
        table = file.read([column for column in schema.names if column == "data_source"])
    elif path.suffix == ".jsonl" and path.stat().st_size <= _MAX_JSON_BYTES:
        try:
            table = pyarrow.json.read_json(path)
        except pyarrow.ArrowException:  # the trainer's loader is more forgiving
            return None
        schema, rows = table.schema, table.num_rows
    else:
        return None
    sources = Counter(map(str, table["data_source"].to_pylist())) if "data_source" in schema.names else Counter()
    kinds = {column.name: getattr(column.type, "value_type", column.type) for column in schema}
    fields = {name: tuple(each.name for each in kind) for name, kind in kinds.items() if pyarrow.types.is_struct(kind)}
    fields |= {column.name: () for column in schema if column.type in ("string", "large_string")}
    return Table(path, rows, tuple(schema.names), sources, fields)

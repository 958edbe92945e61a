"""Write rows as parquet in bounded memory. A column's type is known only after the last, so they are spooled first."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rltrain.data import DataError, Row

_ROWS_IN_A_BATCH, _CHARACTERS_IN_A_BATCH = 5000, 8_000_000


def write(rows: Iterable[tuple[str, Row]], folder: Path) -> None:
    """Each row comes with its split's name. Nothing is written unless all are good."""
    import pyarrow.parquet

    schema, count = pyarrow.schema([]), 0
    try:
        with ExitStack() as files:
            # Not in /tmp, which may be memory.
            spool = files.enter_context(
                tempfile.TemporaryFile(dir=next(filter(Path.exists, (folder, *folder.absolute().parents))))
            )
            for split, batch in _batches(rows):
                table = pyarrow.Table.from_struct_array(pyarrow.array(batch))
                schema, count = pyarrow.unify_schemas([schema, table.schema], promote_options="permissive"), count + 1
                pickle.dump((split, table), spool)
            folder.mkdir(parents=True, exist_ok=True)
            spool.seek(0)
            writers = {}
            for split, table in (pickle.load(spool) for _ in range(count)):
                if split not in writers:
                    writers[split] = files.enter_context(
                        pyarrow.parquet.ParquetWriter(folder / f"{split}.parquet", schema)
                    )
                writers[split].write_table(
                    pyarrow.concat_tables([schema.empty_table(), table], promote_options="permissive")
                )
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        cause = f"The rows cannot be written as one parquet table: {str(error)[:300]}."
        raise DataError(cause, "Give each field one type, or store it as JSON text.") from error


def _batches(rows: Iterable[tuple[str, Row]]) -> Iterator[tuple[str, list[Row]]]:
    batches: dict[str, list[Row]] = {}
    size = 0
    for number, (split, row) in enumerate(rows):
        batches.setdefault(split, []).append(row)
        size += 16 * len(str(row)) if number % 16 == 0 else 0  # measuring every row would double the time
        if size > _CHARACTERS_IN_A_BATCH or len(batches[split]) == _ROWS_IN_A_BATCH:
            yield from batches.items()
            batches, size = {}, 0
    yield from batches.items()

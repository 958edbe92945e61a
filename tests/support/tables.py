"""Small data sets, in the files that people bring them in."""

import csv
import io
import json

import pyarrow.parquet

from rltrain.data.bake import Source, bake

ROWS = [("question", "answer"), *((f"Zoë, what is {n} + {n}?", str(2 * n)) for n in range(4))]
AS_OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "It's {1}\n+ 1?"}]


def table(rows, separator=","):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue()


def lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def baked(folder, name, content, own_reward=None):
    """The rows in the file's order, and what is said of them."""
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    done = bake(Source({"train": [(path, name)], "test": [(path, name)]}, own_reward=own_reward), folder / "out", print)
    return pyarrow.parquet.read_table(folder / "out/train.parquet").to_pylist(), "\n".join(done.account.lines())


def truths(rows):
    return [row["reward_model"]["ground_truth"] for row in rows]

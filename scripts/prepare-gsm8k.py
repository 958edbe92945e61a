#!/usr/bin/env python3
"""Write GSM8K as the train.parquet and test.parquet that verl reads.

examples:
  prepare-gsm8k.py --out /data/gsm8k                    from the Hugging Face Hub
  prepare-gsm8k.py --out /data/gsm8k --from /mnt/mine   from train.jsonl and test.jsonl in a folder

Each JSON line has a "question", and an "answer" that is a number or ends in "#### number".
"""

import argparse
import sys
from pathlib import Path

from rltrain.data import DataError, files, hub, tasks
from rltrain.data.tasks import GSM8K, SPLITS, Row

BAD_INPUT = 64


def read_split(folder: Path, split: str) -> list[Row]:
    if not (path := files.split_in(folder, split)):
        raise DataError(f"{folder} has no {split}.jsonl.", "Give --from a folder with train.jsonl and test.jsonl.")
    return GSM8K.rows(files.read(path), split)


def prepare(source: Path | None, out: Path) -> None:
    if source:
        splits = {split: read_split(source, split) for split in SPLITS}
    else:
        splits = {split: GSM8K.rows(records, split) for split, records in hub.download(GSM8K)[1].items()}
    tasks.write(splits, out)
    for split, rows in splits.items():
        print(f"{out / split}.parquet: {len(rows)} problems")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write the parquet files")
    parser.add_argument("--from", type=Path, dest="source", metavar="DIR", help="read local files, not the Hub")
    arguments = parser.parse_args()
    try:
        prepare(arguments.source, arguments.out)
    except (DataError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return BAD_INPUT
    except ModuleNotFoundError as error:
        print(
            f"{parser.prog}: {error.name} is not installed. Run this in a trainer's image, such as cuda.",
            file=sys.stderr,
        )
        return BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Write GSM8K as the train.parquet and test.parquet that verl reads.

examples:
  prepare-gsm8k.py --out /data/gsm8k                    from the Hugging Face Hub
  prepare-gsm8k.py --out /data/gsm8k --from /mnt/mine   from train.jsonl and test.jsonl in a folder

Each JSON line has a "question", and an "answer" that is a number or ends in "#### number".
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

HUB_NAME = "openai/gsm8k"  # also the data_source by which verl picks its GSM8K reward
SPLITS = ("train", "test")
# verl's reward looks for exactly this marker.
INSTRUCTION = 'Work it out step by step, then end with "#### " and the final number.'
BAD_INPUT = 64

Problem = tuple[str, Any]  # where it stands, and what it holds


class DataError(Exception):
    """Says what is wrong, where, and how to fix it."""


def from_hub(split: str) -> Iterator[Problem]:
    import datasets

    try:
        problems = datasets.load_dataset(HUB_NAME, "main", split=split)
    except Exception as error:  # what is raised depends on how the network fails
        raise DataError(f"could not download {HUB_NAME} ({error}). Check the network, or use --from.") from error
    return ((f"{HUB_NAME} {split} row {number}", problem) for number, problem in enumerate(problems, 1))


def from_folder(folder: Path, split: str) -> Iterator[Problem]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    path = next((file for file in files if file.name.lower() == f"{split}.jsonl"), None)
    if path is None:
        raise DataError(f"{folder} has no {split}.jsonl. Give --from a folder with train.jsonl and test.jsonl.")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip():
            try:
                yield f"{path} line {number}", json.loads(line)
            except ValueError as error:
                raise DataError(f"{path} line {number} is not JSON. Put one whole object on each line.") from error


def verl_row(where: str, problem: Any, split: str, index: int) -> dict[str, Any]:
    fields = {key.strip().lower(): value for key, value in problem.items()} if isinstance(problem, Mapping) else {}
    question, answer = fields.get("question"), fields.get("answer")
    if not isinstance(question, str) or not question.strip() or answer is None:
        raise DataError(f'{where} needs a "question" and an "answer". Add them, or remove the line.')
    final = str(answer).rpartition("####")[2].strip()
    if not re.fullmatch(r"-?([0-9]{1,3}(,[0-9]{3})+|[0-9]+)(\.[0-9]+)?", final):
        raise DataError(
            f'{where}: the answer ends in {final[-40:]!r}. End it with "#### " and a number such as 1234.5.'
        )
    # verl compares text, so 1,200.0 has to become 1200.
    truth = re.sub(r"\.0+$|(\.[0-9]*[1-9])0+$", r"\1", final.replace(",", ""))
    return {
        "data_source": HUB_NAME,
        "prompt": [{"role": "user", "content": f"{question.strip()}\n{INSTRUCTION}"}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"split": split, "index": index, "answer": str(answer).strip()},
    }


def read_split(source: Path | None, split: str) -> list[dict[str, Any]]:
    problems = from_folder(source, split) if source else from_hub(split)
    rows = [verl_row(where, problem, split, index) for index, (where, problem) in enumerate(problems)]
    if not rows:
        raise DataError(f"the {split} split is empty. It needs at least one problem.")
    return rows


def write_splits(splits: Mapping[str, list[dict[str, Any]]], out: Path) -> None:
    import pandas

    out.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        pandas.DataFrame(rows).to_parquet(out / f"{split}.parquet")
        print(f"{out / split}.parquet: {len(rows)} problems")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write the parquet files")
    parser.add_argument("--from", type=Path, dest="source", metavar="DIR", help="read local files, not the Hub")
    arguments = parser.parse_args()
    try:
        write_splits({split: read_split(arguments.source, split) for split in SPLITS}, arguments.out)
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

"""`--dataset`: a public data set or the user's own files, turned into verl's format before any step is built."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.paths import plain_name, user_path
from rltrain.data import DataError, files, hub, tasks
from rltrain.data.files import Record
from rltrain.data.tasks import SPLITS, TASKS, Task

_SHARE_HELD_OUT = 0.05
_MAX_HELD_OUT = 500
_USAGE = f"Give {', '.join(TASKS)}, a file ({', '.join(files.READERS)}), or a folder with a train and a test file."


@dataclass(frozen=True)
class Dataset:
    name: str
    folder: Path
    commit: str | None = None  # of a data set from the Hub

    @property
    def path(self) -> str:
        return f"/data/{self.name}"


@dataclass(frozen=True)
class Public:
    name: str

    def prepare(self, folder: Path) -> Dataset:
        try:
            commit, splits = hub.download(TASKS[self.name])
            return _write(
                Dataset(self.name, folder, commit), splits, TASKS[self.name], "the rows come from that data set"
            )
        except DataError as error:
            raise RlbakeError(error.cause, error.fix) from error


@dataclass(frozen=True)
class Local:
    name: str
    train: Path
    test: Path | None

    def prepare(self, folder: Path) -> Dataset:
        try:
            train = files.read(self.train)
            splits = {"train": train, "test": files.read(self.test)} if self.test else _held_out(train, self.train)
            return _write(Dataset(self.name, folder), splits, *tasks.task_for([*splits["train"], *splits["test"]]))
        except DataError as error:
            raise BadInputError(error.cause, error.fix) from error


def parse(given: str) -> Public | Local:
    text = given.strip()
    if public := next((name for name, task in TASKS.items() if text.lower() in (name, task.hub_name.lower())), None):
        return Public(public)
    path = user_path(text).absolute()
    if text and path.is_file() and path.suffix.lower() in files.READERS:
        return Local(plain_name(path.stem), path, None)
    if text and (train := files.split_in(path, "train")):
        tests = (files.split_in(path, name) for name in ("test", "validation", "val", "dev"))
        return Local(plain_name(path.resolve().name), train, next(filter(None, tests), None))
    raise BadInputError(f"--dataset {text[:200]!r} is not a data set that rlbake can bake.", _USAGE)


def _held_out(records: list[Record], path: Path) -> dict[str, list[Record]]:
    """verl needs a test split. The same rows are chosen each time, so that the build stays cached."""
    if len(records) < 2:
        raise DataError(f"{path} has only one problem.", "It needs at least two: one to train on and one to test on.")
    size = min(_MAX_HELD_OUT, max(1, round(len(records) * _SHARE_HELD_OUT)))
    test = set(random.Random(0).sample(range(len(records)), size))
    return {
        "train": [record for index, record in enumerate(records) if index not in test],
        "test": [records[index] for index in sorted(test)],
    }


def _write(dataset: Dataset, splits: Mapping[str, list[Record]], task: Task | None, why: str) -> Dataset:
    rows = {s: task.rows(splits[s], s) if task else [record.content for record in splits[s]] for s in SPLITS}
    tasks.write(rows, dataset.folder)
    how = f"They get verl's reward for {task.hub_name}" if task else "They are kept unchanged"
    say(f"{dataset.path} will hold {len(rows['train'])} rows to train on and {len(rows['test'])} to test on.")
    say(f"{how}, since {why}.")
    return dataset

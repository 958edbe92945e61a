"""`--dataset`: a data set from the Hub or the user's own files, turned into verl's format before any step is built."""

import re
from dataclasses import dataclass
from pathlib import Path

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.paths import plain_name, user_path
from rltrain.data import DataError, Row, files, hub
from rltrain.data.bake import Source, bake
from rltrain.data.tasks import TASKS, Task

_ID = re.compile(r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::([\w.-]+))?(?:@(\S+))?", re.ASCII)
_USAGE = (
    f"Give {', '.join(TASKS)}, an id on the Hugging Face Hub, a file ({', '.join(files.READERS)}, or one of those"
    " as .gz), or a folder with a train and a test file."
)
_CHARACTERS_SHOWN = 400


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
    hub_name: str
    config: str | None = None
    revision: str | None = None
    task: Task | None = None

    def prepare(self, folder: Path, *, own_reward: bool = False) -> Dataset:
        try:
            commit, splits = hub.fetch(self.hub_name, self.revision, self.config, say)
        except DataError as error:
            kind = BadInputError if isinstance(error, hub.NoSuchDataError) and not self.task else RlbakeError
            raise kind(error.cause, error.fix) from error
        say(f"Reading {', '.join(label for parts in splits.values() for _path, label in parts[:3])}")
        source = Source(splits, self.task, self.name if own_reward else None, can_be_corrected=False)
        return _bake(Dataset(self.name, folder, commit), source)


@dataclass(frozen=True)
class Local:
    name: str
    train: Path
    test: Path | None

    def prepare(self, folder: Path, *, own_reward: bool = False) -> Dataset:
        splits = {split: [(path, str(path))] for split, path in (("train", self.train), ("test", self.test)) if path}
        return _bake(Dataset(self.name, folder), Source(splits, own_reward=self.name if own_reward else None))


def parse(given: str) -> Public | Local:
    text = given.strip()
    for name, task in TASKS.items():
        if text.lower().partition("@")[0] in (name, task.hub_name.lower()):
            return Public(name, task.hub_name, task.hub_config, text.partition("@")[2] or None, task)
    path = user_path(text).absolute()
    if text and path.is_file() and files.kind_of(path) in files.READERS:
        return Local(plain_name(Path(re.sub(r"(?i)\.gz$", "", path.name)).stem), path, None)
    if text and (train := files.split_in(path, "train")):
        tests = (files.split_in(path, name) for name in ("test", "validation", "val", "dev", "valid", "eval"))
        return Local(plain_name(path.resolve().name), train, next(filter(None, tests), None))
    on_the_hub = _ID.fullmatch(re.sub(r"^(https://huggingface\.co|hf:/)/datasets/", "", text).rstrip("/"))
    if on_the_hub and not (path.exists() or files.kind_of(path) in files.READERS):
        return Public(plain_name(on_the_hub[1].partition("/")[2]), on_the_hub[1], on_the_hub[2], on_the_hub[3])
    raise BadInputError(f"--dataset {text[:200]!r} is not a data set that rlbake can bake.", _USAGE)


def _bake(dataset: Dataset, source: Source) -> Dataset:
    try:
        baked = bake(source, dataset.folder, say)
    except DataError as error:
        raise BadInputError(error.cause, error.fix) from error
    say(f"{dataset.path} will hold {baked.rows['train']} rows to train on and {baked.rows['test']} to test on.")
    say(f"{baked.reward}.")
    say("The model will see:\n" + "\n\n".join(map(_shown, baked.first)))
    for line in baked.account.lines():
        say(f"warning: {line}.", "yellow")
    return dataset


def _shown(row: Row) -> str:
    lines = [(turn.get("role"), turn.get("content")) for turn in row["prompt"]]
    lines.append(("(ground truth)", row["reward_model"]["ground_truth"]))
    return "\n".join(f"  {name}: {_shortened(repr(value))}" for name, value in lines)


def _shortened(text: str) -> str:
    half = _CHARACTERS_SHOWN // 2
    return text if len(text) <= _CHARACTERS_SHOWN else f"{text[:half]} … {text[-half:]}"

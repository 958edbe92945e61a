"""Download a data set's files from the Hugging Face Hub."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from rltrain.data import SPLITS, DataError, files
from rltrain.data.bake import Files
from rltrain.data.records import Record
from rltrain.data.tasks import Task

_HELD_OUT = ("test", "validation", "valid", "val", "dev", "eval")
_SPLIT = re.compile(rf"(?<![a-z])(train|{'|'.join(_HELD_OUT)})(?:ing|uation|set)?(?![a-z])", re.IGNORECASE)
_NO_DATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json")
_CONVERTED = "refs/convert/parquet"  # the Hub's own copy, as CONFIG/SPLIT/*.parquet


class NoSuchDataError(DataError):
    """The Hub answered, so it is the name that is wrong."""


def fetch(
    name: str, revision: str | None = None, config: str | None = None, report: Callable[[str], None] = print
) -> tuple[str, dict[str, Files]]:
    """The commit that was read, and the files of each split."""
    import huggingface_hub as hub

    try:
        about = hub.dataset_info(name, revision=revision, files_metadata=True)
        if not (sizes := _data_files(about)) and not revision:
            sizes = _data_files(about := hub.dataset_info(name, revision=_CONVERTED, files_metadata=True))
        splits = _splits(_choose(name, _configs(about, sorted(sizes)), config), report)
        if sum(sizes[file] for paths in splits.values() for file in paths) > files.LARGEST_FILE:
            raise NoSuchDataError(f"{name} is over 1 GB.", "Mount data of that size, instead of baking it in.")
        return str(about.sha), {
            split: [
                (Path(hub.hf_hub_download(name, file, repo_type="dataset", revision=about.sha)), f"{name}/{file}")
                for file in paths
            ]
            for split, paths in splits.items()
        }
    except DataError:
        raise
    except Exception as error:  # what is raised depends on how the network fails
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            fix = "Check the name. A private or gated one needs HF_TOKEN, and a local file has to exist."
            raise NoSuchDataError(f"The Hugging Face Hub has no data set {name} that can be read.", fix) from error
        reason = str(error).strip().partition("\n")[0]
        fix = "Check the network, or give the problems as local files."
        raise DataError(f"Could not download {name}: {reason}", fix) from error


def download(task: Task) -> tuple[str, dict[str, list[Record]]]:
    commit, splits = fetch(task.hub_name, config=task.hub_config)
    return commit, {split: [each for part in splits[split] for each in files.read(*part)] for split in SPLITS}


def _data_files(about: Any) -> dict[str, int]:
    found = {each.rfilename: each.size or 0 for each in about.siblings or ()}
    kinds = files.READERS.keys() - {".txt"}
    return {n: size for n, size in found.items() if files.kind_of(Path(n)) in kinds and Path(n).name not in _NO_DATA}


def _configs(about: Any, names: list[str]) -> dict[str, dict[str, list[str]]]:
    """Each one's files by split: as the data set's card lists them, and else by their folders and names."""
    found: dict[str, dict[str, list[str]]] = {}
    for config in (about.card_data or {}).get("configs") or ():
        entries = config.get("data_files") or f"{config.get('data_dir', '.')}/*".removeprefix("./")
        for entry in _listed(entries):
            patterns = _listed(entry["path"] if isinstance(entry, dict) else entry)
            for file in (file for file in names if any(fnmatch(file, pattern) for pattern in patterns)):
                split = entry["split"] if isinstance(entry, dict) else _split_of(file)
                name = "default" if config.get("default") else config["config_name"]
                for key in {name, config["config_name"]}:
                    found.setdefault(key, {}).setdefault(split, []).append(file)
    by_folder: dict[str, dict[str, list[str]]] = {}
    for file in names:
        top, is_below, _rest = file.partition("/")
        config = top if is_below and top not in ("data", "train", *_HELD_OUT) else "default"
        by_folder.setdefault(config, {}).setdefault(_split_of(file), []).append(file)
    return found or by_folder


def _choose(name: str, configs: dict[str, dict[str, list[str]]], asked: str | None) -> dict[str, list[str]]:
    if chosen := configs.get(asked or (next(iter(configs)) if len(configs) == 1 else "default")):
        return chosen
    if not configs:
        raise NoSuchDataError(f"{name} has no file that rlbake can read.", f"It reads {', '.join(files.READERS)}.")
    fix = f"Name one, as in {name}:{next(iter(configs))}."
    raise NoSuchDataError(f"{name} has these configurations: {', '.join(configs)[:300]}.", fix)


def _splits(config: dict[str, list[str]], report: Callable[[str], None]) -> dict[str, list[str]]:
    train = min(
        config, key=lambda split: (split != "train", not split.startswith("train"), split.startswith(_HELD_OUT))
    )
    test = next((split for kind in _HELD_OUT for split in config if split.startswith(kind) and split != train), None)
    if train.startswith(_HELD_OUT):
        report(f"warning: there is no split to train on but {train}.")
    if unused := [file for split in config.keys() - {train, test} for file in config[split]]:
        report(f"warning: these files are not used: {', '.join(sorted(unused))[:300]}.")
    chosen = {"train": config[train], **({"test": config[test]} if test else {})}
    return {split: _of_one_kind(paths) for split, paths in chosen.items()}


def _of_one_kind(paths: list[str]) -> list[str]:
    """A repository may have the same rows in several formats."""
    kinds = {files.kind_of(Path(path)) for path in paths}
    best = next(kind for kind in (".parquet", *files.READERS) if kind in kinds)
    return [path for path in paths if files.kind_of(Path(path)) == best]


def _split_of(file: str) -> str:
    return str(found[-1]).lower() if (found := _SPLIT.findall(file)) else "other"


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else [value]

"""The files of a Megatron checkpoint that name others. Reading them imports no torch, and runs none of their code."""

import json
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MANIFEST = "ckpt_contents.json"  # verl's, which names a role's folders
SHARDS = ".metadata"  # torch.distributed.checkpoint's, which says where in which file each tensor is
WEIGHTS = "model.safetensors.index.json"
_MANIFEST_VERSION = 2
_INDEX = re.compile(rf"\w+/({MANIFEST}|\w+/dist_ckpt/\{SHARDS}|model/huggingface/{WEIGHTS})")

Index = Mapping[str, int]  # the names below the index's own folder, each with the least size that it can have


def is_one(name: str) -> bool:
    return bool(_INDEX.fullmatch(name))


def read(path: Path) -> Index | None:
    """None if its format is not the known one."""
    try:
        return {MANIFEST: _folders, SHARDS: _shards, WEIGHTS: _weights}[path.name](path)
    except Exception:  # a pickle of another shape may raise any kind
        return None


def _folders(path: Path) -> Index | None:
    manifest = json.loads(path.read_bytes())
    return dict.fromkeys(manifest["directories"], 0) if manifest["schema_version"] == _MANIFEST_VERSION else None


def _weights(path: Path) -> Index:
    return dict.fromkeys(json.loads(path.read_bytes())["weight_map"].values(), 0)


def _shards(path: Path) -> Index:
    with path.open("rb") as file:
        places = _Unpickler(file).load().state["storage_data"].values()
    sizes: dict[str, int] = {}
    for place in (each.state for each in places):
        name = place["relative_path"]
        sizes[name] = max(sizes.get(name, 0), place["offset"] + place["length"])
    return sizes


class _Inert:
    """Takes the place of every class and function that a pickle names."""

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, _key: object, _value: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, _module: str, _name: str) -> type:
        return _Inert

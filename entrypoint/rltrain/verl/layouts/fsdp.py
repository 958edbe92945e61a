"""FSDP's checkpoint: for each role, one file of each kind for each rank."""

import json
import re
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rltrain.verl.layouts.base import Contents, Files

# For each entry of verl's save_contents, the prefix of its shards' names.
KINDS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
SHARD = re.compile(r"\w+/\w+_world_size_(?P<world>\d+)_rank_(?P<rank>\d+)\.pt")
HF_MODEL = "actor/huggingface/"
CONFIG = "fsdp_config.json"  # rank 0 writes it


@dataclass(frozen=True)
class FsdpLayout:
    contents: Contents
    world: int
    hf_model: str = HF_MODEL

    def saved_by(self, files: Files) -> int:
        """How many ranks it has shards for. Once it has been resharded, there are several answers."""
        found = Counter(int(shard["world"]) for name in files.under("") if (shard := SHARD.fullmatch(name)))
        sizes = [*[self.world] * (self.world in found or not found), *(size for size, _ in found.most_common())]
        return next((size for size in sizes if not files.defects(shards(self.contents, size))), sizes[0])

    def required(self, files: Files) -> list[str]:
        return shards(self.contents, self.saved_by(files))

    def doubt(self, files: Files) -> None:
        return None

    def loaded_by(self, files: Files, ranks: Collection[int]) -> list[str]:
        return shards(self.contents, self.world, ranks)

    def is_only_for_export(self, name: str) -> bool:
        return "/huggingface/" in name and ".safetensors" in name


def shards(contents: Contents, world: int, ranks: Collection[int] | None = None) -> list[str]:
    return [
        f"{role}/{KINDS[kind]}_world_size_{world}_rank_{rank}.pt"
        for role, kinds in contents.items()
        for kind in kinds
        if kind in KINDS
        for rank in (range(world) if ranks is None else ranks)
    ]


def prepare_merge(role: Path, world: int, target: Path) -> list[str]:
    """Have verl's merger take the shards of that many ranks from a scratch folder. Returns its command."""
    (role / CONFIG).unlink(missing_ok=True)  # it links to that of the shards as they were saved
    (role / CONFIG).write_text(json.dumps({"world_size": world}))
    merger = [sys.executable, "-m", "verl.model_merger", "merge", "--backend=fsdp"]
    return [*merger, f"--local_dir={role}", f"--target_dir={target}"]

"""Megatron's checkpoint: for each role, a distributed checkpoint of each kind, and the weights that a bridge saves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rltrain.verl.layouts.base import Files
from rltrain.verl.layouts.indexes import MANIFEST, SHARDS, WEIGHTS

HF_WEIGHTS = "model/huggingface/"
DISTRIBUTED = {kind: f"{kind}/dist_ckpt/" for kind in ("model", "optimizer", "extra")}
_LAST_WRITTEN = "metadata.json"  # Megatron writes it once every rank has written its shards
_BESIDE_THE_FOLDERS = (MANIFEST, "transformer_config.json")


@dataclass(frozen=True)
class MegatronLayout:
    folders: Sequence[str]  # those that this run loads, such as actor/optimizer/dist_ckpt/
    hf_model: str = f"actor/{HF_WEIGHTS}"

    def required(self, files: Files) -> list[str]:
        return [name for folder in self.folders for name in _parts_of(files, folder)]

    def doubt(self, files: Files) -> str | None:
        if unread := [name for name, index in files.indexes.items() if index is None]:
            return f"{unread[0]} has a format that rlboot does not know"
        for folder in self.folders if files.defects(self.required(files)) else ():
            role, _, part = folder.partition("/")
            known = tuple(f"{role}/{name}" for name in (*DISTRIBUTED.values(), HF_WEIGHTS, *_BESIDE_THE_FOLDERS))
            if foreign := [name for name in files.under(f"{role}/") if not name.startswith(known)]:
                return f"{foreign[0]} is no part of the layout that rlboot knows"
            if (saved := files.indexes.get(f"{role}/{MANIFEST}")) is not None and part.rstrip("/") not in saved:
                return f"this job loads {folder}, which {role}/{MANIFEST} does not list"
            # A bridge may copy the first model's index, and leave out weights that Megatron does not train.
            named = (folder + name for name in files.indexes.get(folder + WEIGHTS) or ())
            if absent := set(named).difference(files.under(folder)):
                return f"{folder}{WEIGHTS} names {min(absent)}, which no node has"
        return None

    def loaded_by(self, files: Files, ranks: Collection[int]) -> list[str]:
        """Megatron decides at each start which rank reads which shard."""
        return [name for folder in self.folders for name in files.under(folder)] if ranks else []

    def is_only_for_export(self, name: str) -> bool:
        return False


def _parts_of(files: Files, folder: str) -> list[str]:
    present = files.under(folder)
    if not folder.endswith(HF_WEIGHTS):
        names = [SHARDS, _LAST_WRITTEN, *(files.indexes.get(folder + SHARDS) or ())]
    elif index := files.indexes.get(folder + WEIGHTS):
        names = list(index)
    else:
        names = [] if any(name.endswith(".safetensors") for name in present) else ["model.safetensors"]
    return list(dict.fromkeys([*(folder + name for name in names), *present]))

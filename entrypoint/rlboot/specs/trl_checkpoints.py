"""The record that each complete checkpoint of trl-grpo.sh has, on every node of its trainer."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MANIFEST = ".rlboot.json"


@dataclass(frozen=True)
class SavedBy:
    ranks: int
    is_zero3: bool


def steps(folder: Path) -> list[Path]:
    """The newest first."""
    found = [path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal()]
    return sorted(found, key=lambda path: -int(path.name.partition("-")[2]))


def saved_by(folder: Path, named: str = "") -> SavedBy | None:
    """What a job must be like to resume from the newest step in that folder, or from the one that is named."""
    for step in [Path(named)] * bool(named) + steps(folder):
        with suppress(OSError, ValueError, LookupError):
            manifest = json.loads((step / MANIFEST).read_bytes())
            is_zero3 = any("zero_pp_rank" in name and name.endswith("model_states.pt") for name in manifest["sizes"])
            return SavedBy(manifest["ranks"], is_zero3)
    return None

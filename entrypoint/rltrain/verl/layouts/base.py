"""What rlboot must know of a back end's files to verify, copy and export them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from rltrain.verl.layouts.indexes import Index

Contents = Mapping[str, Collection[str]]  # for each role's folder, the entries of verl's load_contents


@dataclass(frozen=True)
class Files:
    """Those of one checkpoint, on whichever node."""

    intact: Collection[str]
    truncated: Collection[str]
    indexes: Mapping[str, Index | None]  # None for one in an unknown format

    def under(self, folder: str) -> list[str]:
        return sorted(name for name in (*self.intact, *self.truncated) if name.startswith(folder))

    def defects(self, names: Collection[str]) -> list[str]:
        lacking = (name for name in names if name not in self.intact)
        return [f"{name} is {'truncated' if name in self.truncated else 'missing'}" for name in lacking]


class Layout(Protocol):
    @property
    def hf_model(self) -> str:
        """The folder of the actor's Hugging Face model, with a slash at the end."""

    def required(self, files: Files) -> list[str]:
        """What this run needs to resume from them."""

    def doubt(self, files: Files) -> str | None:
        """Why rlboot cannot tell whether they are complete, if it cannot."""

    def loaded_by(self, files: Files, ranks: Collection[int]) -> list[str]:
        """What those ranks may read."""

    def is_only_for_export(self, name: str) -> bool:
        """Whether a resume does without that file, and an export can make it from others."""

"""One checkpoint, across all the nodes' disks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rltrain.verl.checkpoints import disk
from rltrain.verl.layouts import indexes
from rltrain.verl.layouts.base import Files, Layout
from rltrain.verl.layouts.indexes import Index
from rltrain.verl.nodes import FileTransfer, Node, Nodes


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    sizes: Mapping[Node, Mapping[str, int | None]]  # None for a truncated file
    indexes: Mapping[str, Index | None]

    @classmethod
    def scan(cls, nodes: Nodes, folder: Path) -> "Checkpoint":
        sizes = nodes.each(disk.files, folder)
        holders = {name: node for node, held in sizes.items() for name in filter(indexes.is_one, held) if held[name]}
        found = {name: nodes.on(node, indexes.read, folder / name) for name, node in holders.items()}
        for name, index in found.items():  # these shards do not record their own length
            least = {str(Path(name).parent / part): size for part, size in (index or {}).items()}
            for held in sizes.values():
                held.update({part: None for part, size in least.items() if part in held and (held[part] or 0) < size})
        return cls(folder, sizes, found)

    @property
    def step(self) -> int:
        return number_of(self.folder)

    @property
    def intact(self) -> set[str]:
        return {name for files in self.sizes.values() for name, size in files.items() if size is not None}

    @property
    def truncated(self) -> set[str]:
        return {name for files in self.sizes.values() for name in files} - self.intact

    @cached_property
    def files(self) -> Files:
        return Files(self.intact, self.truncated, self.indexes)

    def lacks(self, layout: Layout, *, may_lack_data: bool) -> list[str]:
        """What keeps a run from resuming from it, unless the layout has a doubt."""
        needs_data = not may_lack_data or disk.DATALOADER in self.truncated
        return self.files.defects([*layout.required(self.files), *[disk.DATALOADER] * needs_data])

    def holder_of(self, name: str) -> Node:
        return next(node for node in self.sizes if self.is_on(node, name))

    def transfer(self, name: str, destination: Node, new_path: Path | None = None) -> FileTransfer:
        holders = {node: size for node, files in self.sizes.items() if (size := files.get(name)) is not None}
        source = destination if destination in holders else next(iter(holders))
        return FileTransfer(source, self.folder / name, holders[source], destination, new_path or self.folder / name)

    def is_on(self, node: Node, name: str) -> bool:
        return self.sizes[node].get(name) is not None


def number_of(step: Path) -> int:
    return int(step.name.rpartition("_")[2])


def numbers(nodes: Nodes, folder: Path) -> list[int]:
    """The steps that any node has, newest first."""
    return sorted(set().union(*nodes.each(disk.steps, folder).values()), reverse=True)

"""One checkpoint, across all the nodes' disks."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from rltrain.verl.checkpoints import disk
from rltrain.verl.nodes import FileTransfer, Node, Nodes

# For each entry of verl's save_contents, the prefix of its shards' names.
KINDS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
SHARD = re.compile(r"\w+/\w+_world_size_(?P<world>\d+)_rank_(?P<rank>\d+)\.pt")

Contents = Mapping[str, Collection[str]]  # for each role, the kinds of shard that are needed


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    sizes: Mapping[Node, Mapping[str, int | None]]  # None for a truncated file

    @classmethod
    def scan(cls, nodes: Nodes, folder: Path) -> "Checkpoint":
        return cls(folder, nodes.each(disk.files, folder))

    @property
    def step(self) -> int:
        return int(self.folder.name.rpartition("_")[2])

    @property
    def intact(self) -> set[str]:
        return {name for files in self.sizes.values() for name, size in files.items() if size is not None}

    @property
    def truncated(self) -> set[str]:
        return {name for files in self.sizes.values() for name in files} - self.intact

    def world(self, contents: Contents, preferred: int) -> int:
        """How many ranks it has shards for. Once it has been resharded, there are several answers."""
        found = Counter(
            int(shard["world"]) for name in self.intact | self.truncated if (shard := SHARD.fullmatch(name))
        )
        sizes = [*[preferred] * (preferred in found or not found), *(size for size, _ in found.most_common())]
        return next((size for size in sizes if not self.defects(shards(contents, size))), sizes[0])

    def lacks(self, contents: Contents, preferred: int, *, may_lack_data: bool) -> list[str]:
        """What keeps a run from resuming from it."""
        needs_data = not may_lack_data or disk.DATALOADER in self.truncated
        return self.defects([*shards(contents, self.world(contents, preferred)), *[disk.DATALOADER] * needs_data])

    def holder_of(self, name: str) -> Node:
        return next(node for node in self.sizes if self.is_on(node, name))

    def defects(self, names: Collection[str]) -> list[str]:
        intact, truncated = self.intact, self.truncated
        return [f"{name} is {'truncated' if name in truncated else 'missing'}" for name in names if name not in intact]

    def transfer(self, name: str, destination: Node, new_path: Path | None = None) -> FileTransfer:
        holders = {node: size for node, files in self.sizes.items() if (size := files.get(name)) is not None}
        source = destination if destination in holders else next(iter(holders))
        return FileTransfer(source, self.folder / name, holders[source], destination, new_path or self.folder / name)

    def is_on(self, node: Node, name: str) -> bool:
        return self.sizes[node].get(name) is not None


def numbers(nodes: Nodes, folder: Path) -> list[int]:
    """The steps that any node has, newest first."""
    return sorted(set().union(*nodes.each(disk.steps, folder).values()), reverse=True)


def shards(contents: Contents, world: int, ranks: Collection[int] | None = None) -> list[str]:
    return [
        f"{role}/{KINDS[kind]}_world_size_{world}_rank_{rank}.pt"
        for role, kinds in contents.items()
        for kind in kinds
        if kind in KINDS
        for rank in (range(world) if ranks is None else ranks)
    ]

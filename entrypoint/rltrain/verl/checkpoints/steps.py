"""One saved step, as all the nodes' disks together hold it."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from rltrain.verl.checkpoints import disk
from rltrain.verl.nodes import Node, Nodes, Parcel

# The first word of a shard's name, by what verl's save_contents calls it.
KINDS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
_SHARD = re.compile(r"actor/\w+_world_size_(\d+)_rank_\d+\.pt")

Contents = Mapping[str, Collection[str]]  # for each role, the kinds of shard that are wanted


@dataclass(frozen=True)
class Step:
    folder: Path
    held: Mapping[Node, Mapping[str, int | None]]

    @classmethod
    def survey(cls, nodes: Nodes, folder: Path) -> "Step":
        return cls(folder, nodes.each(disk.files, folder))

    @property
    def number(self) -> int:
        return int(self.folder.name.rpartition("_")[2])

    @property
    def intact(self) -> set[str]:
        return {name for files in self.held.values() for name, size in files.items() if size is not None}

    @property
    def cut_short(self) -> set[str]:
        return {name for files in self.held.values() for name in files} - self.intact

    def world(self, preferred: int) -> int:
        """How many ranks saved it."""
        sizes = Counter(int(shard[1]) for name in self.intact | self.cut_short if (shard := _SHARD.fullmatch(name)))
        return preferred if preferred in sizes or not sizes else sizes.most_common(1)[0][0]

    def faults(self, names: Collection[str]) -> list[str]:
        intact, cut_short = self.intact, self.cut_short
        return [f"{name} is {'cut short' if name in cut_short else 'missing'}" for name in names if name not in intact]

    def parcel(self, name: str, destination: Node, new_path: Path | None = None) -> Parcel:
        holders = {node: size for node, files in self.held.items() if (size := files.get(name)) is not None}
        source = destination if destination in holders else next(iter(holders))
        return Parcel(source, self.folder / name, holders[source], destination, new_path or self.folder / name)

    def is_on(self, node: Node, name: str) -> bool:
        return self.held[node].get(name) is not None


def numbers(nodes: Nodes, folder: Path) -> list[int]:
    """The newest first."""
    return sorted(set().union(*nodes.each(disk.steps, folder).values()), reverse=True)


def shards(contents: Contents, world: int, ranks: Collection[int] | None = None) -> list[str]:
    return [
        f"{role}/{KINDS[kind]}_world_size_{world}_rank_{rank}.pt"
        for role, kinds in contents.items()
        for kind in kinds
        if kind in KINDS
        for rank in (range(world) if ranks is None else ranks)
    ]

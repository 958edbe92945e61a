"""Which rows of which old shards make up a new one. FSDP cuts each tensor on its first axis, as torch.chunk does."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

Key = tuple[str | int, ...]  # a tensor's place in a state dict


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]  # of the whole tensor if it is distributed, and otherwise of what this file has
    is_distributed: bool


@dataclass(frozen=True)
class Cut:
    lengths: Mapping[Key, int]  # the rows of each tensor that is sharded
    old_group: int
    new_group: int
    world: int
    is_flat: bool = False  # FSDP1's optimiser state: plain vectors, padded to one length
    is_plain: bool = False  # on one GPU, FSDP1 saves and loads plain tensors

    def new_rows(self, key: Key) -> int:
        return -(-self.lengths[key] // self.new_group)

    def pieces(self, key: Key, rank: int) -> list[tuple[int, int, int]]:
        """Each is an old shard's index, and the start and the stop of its rows."""
        old, new = -(-self.lengths[key] // self.old_group), self.new_rows(key)
        stop = min((start := rank % self.new_group * new) + new, self.lengths[key])
        indexes = range(start // old, -(-stop // old)) if start < stop else ()
        return [(index, max(start - index * old, 0), min(stop - index * old, old)) for index in indexes]

    def sources(self, rank: int) -> list[int]:
        """At least one, for all that is not sharded."""
        nearest = rank % self.new_group * self.old_group // self.new_group
        return sorted({nearest, *(piece[0] for key in self.lengths for piece in self.pieces(key, rank))})


def flat_lengths(model: Mapping[Key, Entry], optimizer: Mapping[Key, Entry], group: int) -> dict[Key, int]:
    """FSDP1 keeps one flat, padded vector for each module that it wraps, and one for the rest of the model.

    Their lengths without the padding are not saved. Each is that of the one module that would be padded to it.
    """
    if group == 1:
        return {key: entry.shape[0] for key, entry in optimizer.items()}
    modules: Counter[str] = Counter()
    for (name,), entry in model.items():
        parts = str(name).split(".")
        for depth in range(len(parts)) if entry.is_distributed else ():
            modules[".".join(parts[:depth])] += math.prod(entry.shape)
    shards = {key[1]: entry.shape[0] for key, entry in optimizer.items()}

    def fitting(unit: str | int, sizes: set[int]) -> set[int]:
        return {size for size in sizes if -(-size // group) == shards[unit]}

    found = {unit: fitting(unit, set(modules.values())) for unit in shards}
    if 0 in found:  # the rest. A head that is tied to the embedding is listed twice, and held once.
        rest = modules[""] - sum(max(sizes, default=0) for unit, sizes in found.items() if unit)
        found[0] |= fitting(0, {rest, rest - modules["lm_head"]})
    if any(len(sizes) != 1 for sizes in found.values()):
        raise ValueError("FSDP1's flat optimiser state cannot be matched to the model's modules")
    return {key: max(found[key[1]]) for key in optimizer}

"""Read FSDP's shard files, and write them for other ranks. It needs no GPU, no process group and no model code.

DTensorSpec and a DeviceMesh without a back end are private parts of torch.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rltrain.verl.checkpoints.cuts import Cut, Entry, Key


def entries(file: Path) -> dict[Key, Entry]:
    """Every tensor but the scalars."""
    found = {key: value for key, value in _leaves(_load(file)) if getattr(value, "ndim", 0)}
    for key, tensor in found.items():
        if hasattr(tensor, "placements") and not tensor.placements[-1].is_shard(0):
            raise ValueError(f"{'.'.join(map(str, key))} is placed as {tensor.placements}")
    return {key: Entry(tuple(tensor.shape), hasattr(tensor, "placements")) for key, tensor in found.items()}


def write(step: Path, files: Sequence[tuple[str, Cut, int, Mapping[int, str]]]) -> None:
    """For each new file: its name, its cut, its rank, and the old shards that it takes from.

    The old ones are mapped, so memory holds one new file at a time, as the trainer's rank will.
    """
    import torch

    for name, cut, rank, sources in files:
        partial = (step / name).with_name(f".{Path(name).name}")
        torch.save(_recut({index: _load(step / source) for index, source in sources.items()}, cut, rank), partial)
        partial.replace(step / name)


def _recut(states: Mapping[int, Any], cut: Cut, rank: int) -> Any:
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

    shards = {index: dict(_leaves(state)) for index, state in states.items()}
    mesh_on = cache(lambda device: _mesh(device, cut, rank))

    def recut(key: Key, old: Any) -> Any:
        if key not in cut.lengths:
            return old
        parts = [_local(shards[index][key])[start:stop] for index, start, stop in cut.pieces(key, rank)]
        rows = torch.cat([_local(old)[:0], *parts])
        if cut.is_flat:
            return torch.nn.functional.pad(rows, (0, cut.new_rows(key) - len(rows)))
        if cut.is_plain:
            return rows
        mesh = mesh_on(old.device_mesh.device_type if isinstance(old, DTensor) else "cuda")
        spec = DTensorSpec(
            mesh, (*[Replicate()] * (mesh.ndim - 1), Shard(0)), TensorMeta(old.shape, old.stride(), old.dtype)
        )
        return DTensor(rows, spec, requires_grad=False)

    return _map(next(iter(states.values())), recut)


def _mesh(device: str, cut: Cut, rank: int) -> Any:
    """As verl makes it."""
    import torch
    from torch.distributed.device_mesh import DeviceMesh

    grid = torch.arange(cut.world).view(-1, cut.new_group)
    is_hybrid = len(grid) > 1
    ranks, names = (grid, ("ddp", "fsdp")) if is_hybrid else (grid[0], ("fsdp",))
    mesh = DeviceMesh(device, ranks, mesh_dim_names=names, _init_backend=False, _rank=rank)
    axes = (grid[:, rank % cut.new_group], grid[rank // cut.new_group])
    mesh._dim_group_names = [_GroupName(axis.tolist()) for axis in axes] if is_hybrid else ["0"]
    return mesh


class _GroupName:
    """torch numbers its groups as they are made, so only the process that loads the file knows this one's name."""

    def __init__(self, ranks: list[int]) -> None:
        self._ranks = ranks

    def __reduce__(self) -> tuple[Any, ...]:
        return group_name, (self._ranks,)


def group_name(ranks: list[int]) -> str:
    """Stored files call this by its name, so it must stay here."""
    from torch.distributed.distributed_c10d import _world

    return next((str(group.group_name) for group, held in _world.pg_group_ranks.items() if list(held) == ranks), "0")


def _load(file: Path) -> Any:
    import torch

    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)  # it misses its process groups
    return torch.load(file, map_location="cpu", mmap=True, weights_only=False)  # as the trainer would trust it


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _leaves(state: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(state, dict):
        for name, value in state.items():
            yield from _leaves(value, (*key, name))
    else:
        yield key, state


def _map(state: Any, change: Callable[[Key, Any], Any], key: Key = ()) -> Any:
    if not isinstance(state, dict):
        return change(key, state)
    return type(state)((name, _map(value, change, (*key, name))) for name, value in state.items())

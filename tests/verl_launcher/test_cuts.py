"""The arithmetic of resharding. containers/test_resilience.py and test_simulator.py do it with torch and verl."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrain.verl.checkpoints.cuts import Cut, Entry, flat_lengths

LAYER = {"attn.q.weight": (64, 64), "attn.q.bias": (64,), "mlp.up.weight": (170, 64), "norm.weight": (64,)}
MODEL = {f"model.layers.{n}.{name}": shape for n in (0, 1) for name, shape in LAYER.items()}
MODEL |= {"model.embed.weight": (1001, 64), "model.norm.weight": (64,), "lm_head.weight": (1001, 64)}


def chunks(length, group):
    size = -(-length // group)
    return [list(range(length))[rank * size : (rank + 1) * size] for rank in range(group)]


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 40), st.integers(1, 3))
def test_each_new_shard_has_its_own_rows_from_its_sources(length, old_group, new_group, replicas):
    cut, old = Cut({("w",): length}, old_group, new_group, new_group * replicas), chunks(length, old_group)
    for rank in range(cut.world):
        held = {index: old[index] for index in cut.sources(rank)}
        rows = [row for index, start, stop in cut.pieces(("w",), rank) for row in held[index][start:stop]]
        assert rows == chunks(length, new_group)[rank % new_group]


def test_a_rank_needs_only_the_shards_that_it_overlaps():
    cut = Cut({("w",): 8192, ("embed",): 152064}, 32, 24, 24)
    assert max(len(cut.sources(rank)) for rank in range(24)) <= 3


@pytest.mark.parametrize("group", [2, 3, 7, 32])
@pytest.mark.parametrize("root", [1001 * 64 + 64, 2 * 1001 * 64 + 64], ids=["tied", "untied"])
def test_the_padding_of_fsdp1s_flat_state_is_found(group, root):
    model = {(name,): Entry(shape, True) for name, shape in MODEL.items()}
    lengths = {("state", unit, "exp_avg"): size for unit, size in enumerate([root, 15104, 15104])}
    optimizer = {key: Entry((-(-size // group),), False) for key, size in lengths.items()}
    assert flat_lengths(model, optimizer, group) == lengths


def test_flat_state_of_no_module_is_not_guessed():
    model = {(name,): Entry(shape, True) for name, shape in MODEL.items()}
    with pytest.raises(ValueError, match="cannot be matched"):
        flat_lengths(model, {("state", 1, "exp_avg"): Entry((999,), False)}, 2)

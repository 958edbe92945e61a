"""Checkpoints in the layout of verl's source. Megatron saved none of them."""

import json
import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import safetensors.numpy

from containers.inside.launcher.common import everywhere, put, said
from rlboot.specs.events import Exported
from rltrain.verl.checkpoints import disk
from rltrain.verl.layouts import indexes

MEGATRON = "model_engine=megatron"
WEIGHTS = safetensors.numpy.save({"w": numpy.zeros(4)})
OPTIMISER, HF = "actor/optimizer/dist_ckpt", "actor/model/huggingface"


def metadata(**lengths):
    """As torch.distributed.checkpoint pickles it."""
    places = [SimpleNamespace(relative_path=f"{name}.distcp", offset=2, length=n - 2) for name, n in lengths.items()]
    return pickle.dumps(SimpleNamespace(storage_data=dict(enumerate(places))))


def save(nodes, folder, step):
    """Each rank writes its shards on its own node, and rank 0 all the rest."""
    top, (head, worker) = folder / f"global_step_{step}", nodes.all
    for part in (OPTIMISER, "actor/extra/dist_ckpt"):
        for rank, node in enumerate(nodes.all):
            put(nodes, node, top / f"{part}/__{rank}_0.distcp", b"0123456789")
        put(nodes, head, top / f"{part}/.metadata", metadata(__0_0=10, __1_0=10))
        put(nodes, head, top / f"{part}/metadata.json", b"{}")
        put(nodes, head, top / f"{part}/common.pt")
    index = {"weight_map": {"w": "model-1.safetensors"}}
    manifest = {"schema_version": 2, "directories": ["model/huggingface", "optimizer/dist_ckpt", "extra/dist_ckpt"]}
    put(nodes, head, top / f"{HF}/model-1.safetensors", WEIGHTS)
    put(nodes, head, top / f"{HF}/{indexes.WEIGHTS}", json.dumps(index).encode())
    put(nodes, head, top / f"{HF}/config.json", b"{}")
    put(nodes, head, top / f"actor/{indexes.MANIFEST}", json.dumps(manifest).encode())
    put(nodes, worker, top / "data.pt")
    put(nodes, worker, folder / disk.TRACKER, str(step).encode())
    return top


def test_every_node_gets_all_that_its_ranks_may_read(launch, nodes, folder):
    checkpoint = save(nodes, folder, 5)
    assert launch(MEGATRON).reports_saves
    for held in everywhere(nodes, disk.files, checkpoint):
        assert {f"{OPTIMISER}/{name}" for name in (".metadata", "__0_0.distcp", "__1_0.distcp")} <= set(held)
        assert f"{HF}/model-1.safetensors" in held


@pytest.mark.parametrize(
    ("node", "name", "defect"),
    [
        (1, f"{OPTIMISER}/__1_0.distcp", "truncated"),
        (1, f"{OPTIMISER}/__1_0.distcp", "missing"),
        (0, f"{OPTIMISER}/.metadata", "truncated"),
        (0, f"{OPTIMISER}/.metadata", "missing"),
        (0, f"{HF}/model-1.safetensors", "truncated"),
    ],
)
def test_an_incomplete_one_is_passed_over(launch, nodes, folder, node, name, defect):
    save(nodes, folder, 9)
    path = nodes.path(nodes.all[node], save(nodes, folder, 10) / name)
    path.unlink() if defect == "missing" else os.truncate(path, 9)
    assert f"{name} is {defect}. Falling back to step 9." in said(launch(MEGATRON), "warning")
    assert everywhere(nodes, disk.steps, folder) == [{9}, {9}]


@pytest.mark.parametrize(
    ("changes", "name", "content", "doubt"),
    [
        ("", f"{OPTIMISER}/.metadata", pickle.dumps([]), "a format that rlboot does not know"),
        ("", f"actor/{indexes.MANIFEST}", b'{"schema_version": 3}', "a format that rlboot does not know"),
        ("", f"{HF}/{indexes.WEIGHTS}", b'{"weight_map": {"mtp": "other.safetensors"}}', "which no node has"),
        ("actor.megatron.use_dist_checkpointing=True", "actor/transformer_config.json", b"{}", "does not list"),
        ("actor.megatron.use_dist_checkpointing=True", "actor/dist_ckpt/common.pt", None, "no part of the layout"),
    ],
)
def test_one_that_is_not_understood_is_left_alone(launch, nodes, folder, changes, name, content, doubt):
    put(nodes, nodes.here, (checkpoint := save(nodes, folder, 4)) / name, content)
    before = everywhere(nodes, disk.files, checkpoint)
    planned = launch(f"{MEGATRON} {changes}")
    assert doubt in said(planned, "warning")
    assert said(planned, "problem") == ""
    assert everywhere(nodes, disk.files, checkpoint) == before


def test_reading_an_index_runs_none_of_its_code(tmp_path):
    (path := tmp_path / indexes.SHARDS).write_bytes(f"cos\nmkdir\n(V{tmp_path}/made\ntR.".encode())
    assert indexes.read(path) is None
    assert not (tmp_path / "made").exists()


def test_every_node_is_pruned(new_keeper, nodes, folder):
    on_save = new_keeper(1, strategy="megatron")
    for step in (1, 2):
        on_save(save(nodes, folder, step))
    assert everywhere(nodes, disk.steps, folder) == [{2}, {2}]


def test_a_save_that_is_still_being_written_displaces_none(new_keeper, nodes, folder):
    save(nodes, folder, 1)
    new_keeper(1, strategy="megatron")(save(nodes, folder, 2), async_save=True)
    assert everywhere(nodes, disk.steps, folder) == [{1, 2}, {1, 2}]


def test_the_only_one_survives_verls_pruning_on_every_node(launch, new_keeper, nodes, folder):
    new_keeper(1, strategy="megatron")(checkpoint := save(nodes, folder, 1))
    nodes.each(shutil.rmtree, checkpoint / "actor")
    assert said(launch(MEGATRON), "problem") == ""
    assert everywhere(nodes, Path.exists, checkpoint / f"{OPTIMISER}/__1_0.distcp") == [True, True]


def test_the_bridges_weights_are_the_exported_model(launch, nodes, folder, model_dir):
    export = launch(MEGATRON).export
    save(nodes, folder, 2)
    assert export.run() == Exported(str(model_dir), 2)
    assert (model_dir / "model-1.safetensors").read_bytes() == WEIGHTS


def test_a_model_that_lacks_a_file_is_not_exported(launch, nodes, folder):
    export = launch(MEGATRON).export
    put(nodes, nodes.here, save(nodes, folder, 2) / HF / indexes.WEIGHTS, b'{"weight_map": {"w": "b.safetensors"}}')
    assert "b.safetensors is missing" in export.run().reason

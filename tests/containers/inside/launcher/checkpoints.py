"""What needs real Ray, run as the job of a two-node cluster. tests/verl_launcher tests the logic on fake nodes."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from common import KINDS, VALID, VERL, everywhere, expand, put, said, save, shard
from omegaconf import OmegaConf

from rlboot.specs import events
from rlboot.specs.events import History, Saved
from rltrain.verl import nodes as nodes_module
from rltrain.verl import plan
from rltrain.verl.checkpoints import disk
from rltrain.verl.checkpoints.export import Export
from rltrain.verl.checkpoints.keeper import Keeper
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.nodes import FileTransfer, Nodes


@pytest.fixture(scope="module")
def nodes():
    with Nodes.connected() as connected:
        yield connected


@pytest.fixture
def folder():
    return Path("/opt/ml/checkpoints", secrets.token_hex(4))


def planned(nodes, folder, changes="", **env):
    arguments = expand(f"{VALID} trainer.default_local_dir={folder} {changes}")
    return plan.make(arguments, VERL, ClusterView.real(nodes, {events.VARIABLE: os.environ[events.VARIABLE], **env}))


def histories(nodes):
    paths = nodes.each(os.getenv, events.VARIABLE)
    return [nodes.on(node, History.refresh, History(Path(path))) for node, path in paths.items()]


def test_a_resume_copies_each_ranks_shards_and_tells_every_node(nodes, folder):
    checkpoint = save(nodes, folder, 5, order=(1, 0))
    assert said(planned(nodes, folder), "problem") == ""
    for rank, sizes in enumerate(everywhere(nodes, disk.files, checkpoint)):
        assert {"data.pt", *(f"actor/{shard(folder, 5, rank, kind).name}" for kind in KINDS)} <= set(sizes)
    assert everywhere(nodes, disk.tracker, folder) == [5, 5]
    assert [history.saved for history in histories(nodes)] == [Saved(5, str(checkpoint))] * 2


def test_the_keeper_tells_and_prunes_every_node(nodes, folder, capsys):
    planned(nodes, folder)
    trainer = {"max_actor_ckpt_to_keep": 1, "resume_mode": "auto"}
    keeper = Keeper(OmegaConf.create({"trainer": trainer, "actor_rollout_ref": {"actor": {"strategy": "fsdp"}}}))
    for step in (1, 2):
        keeper.on_save(global_step=step, checkpoint_dir=str(checkpoint := save(nodes, folder, step)))
    assert "warning: could not" not in capsys.readouterr().err
    assert [history.saved for history in histories(nodes)] == [Saved(2, str(checkpoint))] * 2
    assert everywhere(nodes, disk.steps, folder) == [{2}, {2}]
    assert everywhere(nodes, disk.tracker, folder) == [2, 2]


def test_a_scratch_folder_can_be_removed_from_every_node(nodes, folder):
    for node in nodes.all:
        put(nodes, node, folder / "file", b"")
    subprocess.run([sys.executable, "-m", "rltrain.verl.scratch", folder], check=True)  # as on a borrowed cluster
    assert everywhere(nodes, Path.exists, folder) == [False, False]


def test_a_file_of_many_chunks_arrives_complete(nodes, folder):
    content = secrets.token_bytes(2 * nodes_module._CHUNK_BYTES + 5)
    put(nodes, nodes.all[1], folder / "large", content)
    nodes.copy_files([FileTransfer(nodes.all[1], folder / "large", len(content), nodes.all[0], folder / "copy")])
    assert nodes.on(nodes.all[0], Path.read_bytes, folder / "copy") == content
    assert nodes.on(nodes.all[0], os.listdir, folder) == ["copy"]
    nodes.each(shutil.rmtree, folder)


def test_when_verls_merger_fails_the_shards_stay(nodes, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Nodes, "connected", lambda: nullcontext(nodes))
    before = everywhere(nodes, disk.files, checkpoint := save(nodes, folder, 1))
    failure = Export(folder, tmp_path, world=2, needs_merging=True).run()  # the shards hold no tensors
    assert "verl's merger exited" in failure.reason
    assert everywhere(nodes, disk.files, checkpoint) == before
    assert list(tmp_path.iterdir()) == []

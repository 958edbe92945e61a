"""verl's checkpoints while SageMaker uploads them."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest

from containers.inside.launcher.common import VERL, everywhere, put, said, save
from rlboot.specs.events import Exported
from rlboot.system import uploads
from rltrain.verl.checkpoints import disk, keeper
from rltrain.verl.checkpoints.export import Export
from rltrain.verl.config import Config
from support import uploader

HEADER = json.dumps({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
MODEL = {"config.json": b"{}", "model.safetensors": len(HEADER).to_bytes(8, "little") + HEADER + b"ab"}


@pytest.fixture(autouse=True)
def _on_sagemaker(monkeypatch, tmp_path):
    uploader.sync(monkeypatch, tmp_path)


@pytest.fixture
def train(nodes, folder, new_keeper):
    """Save each step with the uploader's state on the head and on the worker. Returns the steps left on each."""

    def train(kept, states):
        on_save = new_keeper(kept)
        time.sleep(0.02)  # file times are coarser than the clock
        for step, (head, worker) in states.items():
            checkpoint = save(nodes, folder, step)
            head(checkpoint)
            worker(nodes.path(nodes.worker, checkpoint))
            on_save(checkpoint)
        return everywhere(nodes, disk.steps, folder)

    return train


DONE, BUSY, UNMARKED = (uploader.upload,) * 2, (uploader.begin,) * 2, (id, id)


@pytest.mark.parametrize("ends_during_the_export", [True, False])
def test_the_export_has_no_markers_and_needs_none(nodes, folder, model_dir, monkeypatch, ends_during_the_export):
    checkpoint = save(nodes, folder, 20)
    for name, content in MODEL.items():
        put(nodes, nodes.here, checkpoint / "actor/huggingface" / name, content)
    (uploader.begin if ends_during_the_export else uploader.upload)(checkpoint)
    copy = nodes.copy_files

    def copy_later(transfers):
        transfers = list(transfers)
        uploader.finish(checkpoint)
        copy(transfers)

    monkeypatch.setattr(nodes, "copy_files", copy_later)
    assert Export(folder, model_dir, world=2, needs_merging=False).run() == Exported(str(model_dir), 20)
    assert {path.name for path in model_dir.iterdir()} == {*MODEL, ".rlboot-export.json"}


@pytest.mark.parametrize(
    ("kept", "states", "left"),
    [
        pytest.param(1, {1: DONE, 2: BUSY}, {1, 2}, id="the upload is under way"),
        pytest.param(1, {1: DONE, 2: UNMARKED}, {1, 2}, id="it has not begun"),
        pytest.param(1, {1: DONE, 2: (uploader.upload, uploader.begin)}, {1, 2}, id="one node lags"),
        pytest.param(2, {1: DONE, 2: BUSY, 3: BUSY}, {1, 2, 3}, id="uploads are a save behind"),
        pytest.param(2, {1: DONE, 2: DONE, 3: BUSY}, {2, 3}, id="uploads keep up"),
        pytest.param(1, {1: DONE, **dict.fromkeys(range(2, 7), BUSY)}, {1, 2, 6}, id="the uploader is stuck"),
    ],
)
def test_the_last_step_that_is_whole_in_s3_stays(train, kept, states, left):
    assert train(kept, states) == [left, left]


def test_a_restored_step_stays_though_it_has_no_markers(train, nodes, folder):
    save(nodes, folder, 1)
    save(nodes, folder, 2)
    assert train(1, {3: UNMARKED}) == [{2, 3}] * 2


def test_an_uploader_without_markers_only_delays_pruning(train, monkeypatch):
    monkeypatch.setattr(uploads, "_SECONDS_FOR_A_FIRST_MARKER", 0)
    assert train(1, dict.fromkeys((1, 2, 3), UNMARKED)) == [{3}, {3}]


def test_no_step_is_spared_if_the_next_would_not_fit(train, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=1))
    assert train(1, {1: DONE, 2: BUSY}) == [{2}, {2}]


def test_a_folder_that_does_not_go_to_s3_is_pruned_at_once(train):
    uploads.CONFIG.write_text('{"LocalPath": "/elsewhere"}')
    assert train(1, {1: UNMARKED, 2: UNMARKED}) == [{2}, {2}]


@pytest.mark.parametrize("limit", ["trainer.max_actor_ckpt_to_keep=1", "+trainer.remove_previous_ckpt_in_save=True"])
def test_the_keeper_prunes_in_place_of_verl(launch, nodes, folder, limit):
    config = Config(launch(f"trainer.save_freq=1 {limit}").arguments, VERL.folder)
    assert config["trainer.max_actor_ckpt_to_keep"] is None
    assert not config["trainer.remove_previous_ckpt_in_save"]
    ours = keeper.Keeper(config.tree)
    for step in (1, 2):
        save(nodes, folder, step)
        uploader.upload(nodes.root)
        ours.on_save(step, str(disk.step_folder(folder, step)))
    assert everywhere(nodes, disk.steps, folder) == [{2}, {2}]
    assert not (folder / "global_step_2/.actor").exists()


@pytest.mark.parametrize(("changes", "is_synced"), [("", False), ("trainer.use_v1=False", True)])
def test_otherwise_verl_keeps_its_limit(launch, changes, is_synced):
    if not is_synced:
        uploads.CONFIG.unlink()
    assert Config(launch(changes).arguments, VERL.folder)["trainer.max_actor_ckpt_to_keep"] == 2


@pytest.mark.parametrize("is_synced", [True, False])
def test_a_disk_must_hold_every_nodes_shards_for_a_restart(launch, nodes, monkeypatch, is_synced):
    if not is_synced:
        uploads.CONFIG.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=1_500_000))
    warnings = said(launch(), "warning")
    assert "for the next checkpoint" not in warnings
    assert ("Not enough disk space to resume" in warnings) == is_synced
    assert ("NVMe" in warnings) == is_synced

"""What happens after each save: events, pruning and the disk warning."""

import os
import shutil

import pytest

from containers.inside.launcher.common import everywhere, put, said, save
from rlboot.specs.events import Saved
from rltrain.verl.checkpoints import disk

CALLBACK = "trainer.checkpoint_callback_class"
OLD_NAME = f"{CALLBACK}=verl_launch.checkpoints.keeper.Keeper"


def saves(nodes):
    return [history.saved for history in nodes.histories()]


def no_permission(*_arguments):
    raise PermissionError("not allowed")


def test_the_keeper_is_installed(launch):
    assert f"++{CALLBACK}=rltrain.verl.checkpoints.keeper.Keeper" in launch().arguments


def test_its_old_name_counts_as_ours(launch):
    assert said(launch(OLD_NAME), "warning") == ""


@pytest.mark.parametrize("changes", [f"{CALLBACK}=mine.Callback", "trainer.use_v1=False"])
def test_without_it_the_user_is_told_that_only_verl_prunes(launch, changes):
    assert "pruned only on the node of rank 0" in said(launch(changes), "warning")


@pytest.mark.parametrize(
    "changes",
    [
        "",
        OLD_NAME,
        "actor.checkpoint.async_save=True",
        "trainer.v1.trainer_mode=colocate_async",
        "trainer.resume_mode=resume_path trainer.resume_from_path={}",
    ],
)
def test_where_saves_are_reported_so_is_the_resume(launch, nodes, folder, changes):
    checkpoint = save(nodes, folder, 3)
    assert launch(changes.format(checkpoint)).reports_saves
    assert saves(nodes) == [Saved(3, str(checkpoint))] * 2


@pytest.mark.parametrize(
    ("changes", "env"),
    [
        (f"{CALLBACK}=mine.Callback", {}),
        (f"{CALLBACK}=null", {}),
        ("trainer.use_v1=False", {}),
        ("trainer.save_freq=-1", {}),
        (f"model_engine=megatron actor.checkpoint.async_save=True {OLD_NAME}", {}),
        ("trainer.default_local_dir=${now:%H}", {}),
        ("trainer.nnodes=2 trainer.n_gpus_per_node=1", {"RLBOOT_PLATFORM": "ray"}),
        ("", {"RLBOOT_SKIP": "keeper"}),
        ("", {"RLBOOT_SKIP": "resume"}),
    ],
)
def test_where_a_checkpoint_could_go_unreported_none_is_promised(launch, nodes, folder, changes, env):
    save(nodes, folder, 3)
    planned = launch(changes, **env)
    assert said(planned, "problem") == ""
    assert not planned.reports_saves
    assert saves(nodes) == [None, None]


def test_another_verl_may_not_call_the_keeper(launch, another_verl):
    assert not launch(verl=another_verl).reports_saves


def test_a_start_from_scratch_reports_no_checkpoint(launch, nodes, folder):
    save(nodes, folder, 3)
    assert launch("trainer.resume_mode=disable").reports_saves
    assert saves(nodes) == [None, None]


def test_every_node_hears_of_a_save_even_if_pruning_fails(new_keeper, nodes, folder, monkeypatch, capsys):
    monkeypatch.setattr(disk, "prune", no_permission)
    new_keeper(1)(checkpoint := save(nodes, folder, 1))
    assert saves(nodes) == [Saved(1, str(checkpoint))] * 2
    assert everywhere(nodes, disk.tracker, folder) == [1, 1]
    assert "could not prune old checkpoints: not allowed" in capsys.readouterr().err


@pytest.mark.parametrize(("strategy", "is_reported"), [("fsdp2", True), ("megatron", False)])
def test_a_save_that_may_still_be_running_is_not_reported(new_keeper, nodes, folder, strategy, is_reported):
    new_keeper(strategy=strategy)(save(nodes, folder, 1, tracked=False), async_save=True)
    assert any(saves(nodes)) == is_reported


@pytest.mark.parametrize(
    ("kept", "mode", "left"), [(2, "auto", {3, 4}), (1, "disable", {1, 2, 4}), (None, "auto", {1, 2, 3, 4})]
)
def test_every_node_keeps_as_many_as_were_asked_for(new_keeper, nodes, folder, kept, mode, left):
    save(nodes, folder, 1)
    save(nodes, folder, 2)
    on_save = new_keeper(kept, mode)
    for step in (3, 4):
        on_save(save(nodes, folder, step))
    assert everywhere(nodes, disk.steps, folder) == [left, left]


def test_the_only_complete_checkpoint_survives_verls_own_pruning(launch, new_keeper, nodes, folder):
    new_keeper(1)(checkpoint := save(nodes, folder, 1))
    save(nodes, folder, 2, finished=False)
    shutil.rmtree(checkpoint / "actor")
    assert "Falling back to step 1" in said(launch(), "warning")


def test_a_disk_that_cannot_hold_the_next_checkpoint_gets_a_warning(new_keeper, nodes, folder, capsys):
    put(nodes, nodes.worker, sparse := save(nodes, folder, 1) / "large", b"")
    nodes.on(nodes.worker, os.truncate, sparse, 2 * disk.free_bytes(folder))
    try:
        new_keeper()(sparse.parent)
    finally:
        nodes.path(nodes.worker, sparse).unlink()
    assert "Not enough disk space for the next checkpoint on 10.0.0.2:" in capsys.readouterr().err

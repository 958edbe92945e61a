"""Which checkpoint a launch resumes from, on two nodes with their own disks."""

import errno
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from containers.inside.launcher.common import KINDS, everywhere, put, said, save, shard
from rlboot.specs import events
from rltrain.verl.checkpoints import disk, owner
from rltrain.verl.checkpoints.owner import Owner

OWN_CALLBACK = "trainer.checkpoint_callback_class=mine.Callback"
OLD_OWNER_FILE = b'{"experiment": "verl_examples/gsm8k", "is_rehearsal": false}'


def set_trackers(nodes, folder, *values):
    for node, value in zip(nodes.all, values, strict=True):
        if value is not None:
            put(nodes, node, folder / disk.TRACKER, f"{value}\n".encode())


def test_each_node_gets_its_own_ranks_shards(launch, nodes, folder):
    checkpoint = save(nodes, folder, 5, order=(1, 0))
    assert said(launch(), "problem") == ""
    for rank, sizes in enumerate(everywhere(nodes, disk.files, checkpoint)):
        assert {"data.pt", *(f"actor/{shard(folder, 5, rank, kind).name}" for kind in KINDS)} <= set(sizes)
    assert everywhere(nodes, disk.tracker, folder) == [5, 5]


def test_no_other_shards_are_copied(launch, nodes, folder):
    save(nodes, folder, 6)
    launch()
    assert everywhere(nodes, Path.exists, shard(folder, 6, 1)) == [False, True]


@pytest.mark.parametrize(
    ("damage", "defect"),
    [
        ("killed", "data.pt is missing"),
        ("truncated", "actor/optim_world_size_2_rank_1.pt is truncated"),
        ("lost", "actor/model_world_size_2_rank_0.pt is missing"),
    ],
)
def test_an_incomplete_checkpoint_is_renamed_and_the_one_before_is_used(launch, nodes, folder, damage, defect):
    save(nodes, folder, 9)
    save(nodes, folder, 10, finished=damage != "killed")
    if damage == "truncated":
        nodes.on(nodes.worker, os.truncate, shard(folder, 10, 1, "optim"), 40)
    elif damage == "lost":
        shard(folder, 10, 0).unlink()
    assert f"Checkpoint global_step_10 is incomplete: {defect}. Falling back to step 9." in said(launch(), "warning")
    assert everywhere(nodes, disk.tracker, folder) == [9, 9]
    assert everywhere(nodes, disk.steps, folder) == [{9}, {9}]
    assert everywhere(nodes, Path.exists, folder / "incomplete_step_10") == [True, True]


def test_a_first_save_that_never_finished_is_a_warning(launch, nodes, folder):
    save(nodes, folder, 1, finished=False)
    assert "starts from scratch" in said(launch(), "warning")


def test_checkpoints_elsewhere_in_the_platforms_folder_are_a_warning(launch, nodes, folder):
    save(nodes, folder, 2)
    assert f"though {folder}," in said(launch(f"trainer.default_local_dir={folder}/elsewhere"), "warning")


@pytest.mark.parametrize(("lost", "steps"), [(0, [2]), (1, [4, 6])], ids=["a rank's", "the controller's"])
def test_losing_a_nodes_disk_is_refused(launch, nodes, folder, lost, steps):
    for step in steps:
        save(nodes, folder, step)
    nodes.on(nodes.all[lost], shutil.rmtree, folder)
    assert "none is complete" in said(launch(), "problem")


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ("trainer.resume_mode=disable", set()),
        ("trainer.resume_mode=resume_path trainer.resume_from_path={}/global_step_1", {1}),
        ("", {1}),
    ],
)
def test_checkpoints_after_the_starting_step_are_archived(launch, nodes, folder, changes, left):
    for step in (1, 2):
        save(nodes, folder, step)
    set_trackers(nodes, folder, None, 2 if changes else 1)
    archive = said(launch(changes.format(folder)), "warning").rpartition("now in ")[2].rstrip(".")
    assert everywhere(nodes, disk.steps, folder) == [left, left]
    assert everywhere(nodes, disk.steps, Path(archive)) == [{1, 2} - left] * 2


@pytest.fixture(params=["keeper", "own callback", "older rlboot"])
def writer(request):
    return request.param


@pytest.fixture
def resumed_once(writer, launch, new_keeper, nodes, folder):
    """Steps 10 and 20, a restart, and then step 40 with the controller on the worker. Returns the next launch."""

    def resumed_once():
        changes = OWN_CALLBACK if writer == "own callback" else ""
        for step in (10, 20):
            save(nodes, folder, step)
        launch(changes)
        checkpoint = save(nodes, folder, 40)
        if writer == "keeper":
            new_keeper()(checkpoint)
        for node in nodes.all if writer == "older rlboot" else ():
            put(nodes, node, folder / owner.FILE, OLD_OWNER_FILE)
        return lambda: launch(changes)

    return resumed_once


def test_a_stale_tracker_with_a_later_file_time_does_not_rewind(resumed_once, nodes, folder):
    restart = resumed_once()
    os.utime(folder / disk.TRACKER, (time.time() + 3600,) * 2)  # as after `cp -r`, or with a fast clock
    assert "as asked" not in said(restart(), "warning")
    assert everywhere(nodes, disk.tracker, folder) == [40, 40]


@pytest.mark.parametrize(("step", "is_shared"), [(10, False), (20, False), (20, True)])
def test_an_edited_tracker_rewinds_whatever_its_file_time(resumed_once, nodes, folder, step, is_shared):
    nodes.is_shared = is_shared
    restart = resumed_once()
    set_trackers(nodes, folder, None, step)
    nodes.on(nodes.worker, os.utime, folder / disk.TRACKER, (1, 1))
    assert f"starts from step {step}, as asked" in said(restart(), "warning")
    assert everywhere(nodes, disk.tracker, folder) == [step, step]


@pytest.mark.parametrize("writer", ["keeper", "own callback"])
def test_the_tracker_of_any_node_can_be_edited(resumed_once, nodes, folder):
    restart = resumed_once()
    set_trackers(nodes, folder, 10, None)
    assert "starts from step 10, as asked" in said(restart(), "warning")


@pytest.mark.parametrize("writer", ["keeper"])
def test_a_kill_just_before_verl_writes_its_tracker_does_not_rewind(resumed_once, nodes, folder):
    restart = resumed_once()
    save(nodes, folder, 60, tracked=False)
    restart()
    assert everywhere(nodes, disk.tracker, folder) == [60, 60]


@pytest.mark.parametrize("trackers", [(2, 4), (4, 2)])
def test_an_older_rlboots_stale_tracker_is_ignored_when_every_node_has_every_file(launch, nodes, folder, trackers):
    for index, node in enumerate(nodes.all):
        for step in (2, 4):
            save(nodes, folder, step, order=(index, index), controller=index)
        put(nodes, node, folder / owner.FILE, OLD_OWNER_FILE)
    set_trackers(nodes, folder, *trackers)
    launch()
    assert everywhere(nodes, disk.tracker, folder) == [4, 4]


def test_with_async_save_verl_writes_no_tracker_and_that_is_not_a_rewind(launch, nodes, folder):
    changes = f"{OWN_CALLBACK} actor.checkpoint.async_save=True"
    save(nodes, folder, 20, tracked=False)
    launch(changes)
    save(nodes, folder, 40, tracked=False)
    launch(changes)
    assert everywhere(nodes, disk.tracker, folder) == [40, 40]


def test_the_owner_file_keeps_the_keys_that_an_older_rlboot_reads(launch, folder):
    launch()
    assert json.loads(OLD_OWNER_FILE).items() <= json.loads((folder / owner.FILE).read_text()).items()


def test_an_owner_file_that_cannot_be_written_is_a_warning(launch, nodes, folder):
    save(nodes, folder, 1)
    (folder / owner.FILE).mkdir()
    planned = launch()
    assert said(planned, "problem") == ""
    assert f"Could not write {folder}/.rlboot.json on 10.0.0.1 (Is a directory)" in said(planned, "warning")


def test_a_real_run_does_not_resume_from_a_rehearsal(launch, nodes, folder):
    nodes.each(Owner("verl_examples/gsm8k", is_rehearsal=True).write, folder)
    save(nodes, folder, 1)
    assert "checkpoints of a rehearsal" in said(launch(), "problem")


@pytest.mark.parametrize("changes", ["", "trainer.resume_mode=resume_path trainer.resume_from_path={}"])
def test_another_world_size_is_refused_with_a_fix(launch, nodes, folder, changes):
    planned = launch(changes.format(save(nodes, folder, 3, world=4)))
    assert "Resume on 4 GPUs. Or run `python -m verl.model_merger" in said(planned, "problem")


def test_a_restart_resumes_under_a_new_date_but_another_experiment_does_not(launch, nodes, folder, tmp_path):
    def chosen(name):
        (attempt := tmp_path / name).mkdir()
        return launch(f"trainer.experiment_name={name}", **{events.VARIABLE: attempt / "events"}).export.checkpoints

    save(nodes, chosen("lr5_20260101_0900"), 1)
    assert chosen("lr5_20260102_1130") == folder
    assert chosen("lr6") == folder / "verl_examples/lr6"


def test_the_first_experiment_gets_the_platforms_folder_and_others_their_own(launch, folder):
    chosen = [launch(f"trainer.experiment_name={name}").export.checkpoints for name in "aba"]
    assert chosen == [folder, folder / "verl_examples/b", folder]


def test_a_full_checkpoint_folder_is_refused_and_not_swapped_for_another(launch, folder, monkeypatch):
    monkeypatch.setattr(disk, "write_error", lambda _folder: os.strerror(errno.ENOSPC))
    assert f"{folder} is full or cannot be written" in said(launch(), "problem")


def test_a_folder_that_only_the_trainer_can_resolve_is_a_warning_and_the_rest_is_still_done(launch):
    planned = launch("trainer.default_local_dir=${hydra:runtime.cwd}/saved")
    assert "cannot find the checkpoints" in said(planned, "warning")
    assert "++trainer.save_freq=20" in planned.arguments

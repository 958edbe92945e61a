"""The job of a two-node cluster: made-up checkpoints on its real disks. Rehearsals do the same with verl's own."""

import io
import os
import secrets
import shutil
import subprocess
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from common import SOUND, TINY, VERL, said, spelt_out
from omegaconf import OmegaConf
from rlboot.specs.launch import Launch

from rlboot.specs.settings import Settings
from rltrain.verl import nodes as nodes_module
from rltrain.verl import plan
from rltrain.verl.checkpoints import disk, export
from rltrain.verl.checkpoints.keeper import Keeper
from rltrain.verl.checkpoints.owner import Owner
from rltrain.verl.nodes import Nodes, Parcel
from rltrain.verl.place import Place

KINDS = ("model", "optim", "extra_state")


@pytest.fixture(scope="module")
def nodes():
    with Nodes.connected() as connected:
        yield connected


@pytest.fixture
def folder():
    return Path("/opt/ml/checkpoints", secrets.token_hex(4))


def put(nodes, node, path, content=None):
    if content is None:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("data.pkl", path.name)
        content = buffer.getvalue()
    nodes.on(node, os.makedirs, path.parent, 0o755, True)
    nodes.on(node, Path.write_bytes, path, content)


def shard(folder, step, rank, kind="model", world=2):
    return folder / f"global_step_{step}/actor/{kind}_world_size_{world}_rank_{rank}.pt"


def save(nodes, folder, step, *, order=(0, 1), world=2, finished=True):
    """As verl does: each rank on its own node, and the controller's files on one."""
    for rank in range(world):
        for kind in KINDS:
            put(nodes, nodes.all[order[rank % 2]], shard(folder, step, rank, kind, world))
    put(nodes, nodes.all[order[0]], folder / f"global_step_{step}/actor/fsdp_config.json", b"{}")
    if finished:
        put(nodes, nodes.all[1], folder / f"global_step_{step}/data.pt")
        put(nodes, nodes.all[1], folder / disk.TRACKER, str(step).encode())
    return folder / f"global_step_{step}"


def planned(nodes, folder, changes="", record=Path("/tmp/launch.json"), **env):
    given = spelt_out(f"{SOUND} trainer.default_local_dir={folder} {changes}" if folder else f"{SOUND} {changes}")
    return plan.make(given, VERL, Place.real(nodes, env, Settings(), record))


def everywhere(nodes, function, *arguments):
    return list(nodes.each(function, *arguments).values())


def test_each_node_gets_its_own_ranks_shards_and_no_others_are_carried(nodes, folder):
    step = save(nodes, folder, 5, order=(1, 0))
    assert said(planned(nodes, folder), "problem") == ""
    for rank, held in enumerate(everywhere(nodes, disk.files, step)):
        assert all(held[name] for name in ("data.pt", *(f"actor/{shard(folder, 5, rank, k).name}" for k in KINDS)))
    assert everywhere(nodes, disk.tracker, folder) == [5, 5]
    step = save(nodes, folder, 6)
    planned(nodes, folder)
    assert everywhere(nodes, Path.exists, shard(folder, 6, 1)) == [False, True]


@pytest.mark.parametrize("damage", ["killed", "cut short", "lost"])
def test_a_step_that_is_not_whole_is_set_aside_for_the_one_before(nodes, folder, damage):
    save(nodes, folder, 9)
    save(nodes, folder, 10, finished=damage != "killed")
    if damage == "cut short":
        nodes.on(nodes.all[1], os.truncate, shard(folder, 10, 1, "optim"), 40)
    elif damage == "lost":
        nodes.on(nodes.all[0], Path.unlink, shard(folder, 10, 0))
    assert "Step 10 is not whole" in said(planned(nodes, folder), "warning")
    assert (everywhere(nodes, disk.tracker, folder), everywhere(nodes, disk.steps, folder)) == ([9, 9], [{9}, {9}])
    assert everywhere(nodes, Path.exists, folder / "incomplete_step_10") == [True, True]


def test_a_start_from_scratch_beside_checkpoints_is_refused_or_said(nodes, folder):
    save(nodes, folder, 1, finished=False)
    assert "starts from scratch" in said(planned(nodes, folder), "warning")
    save(nodes, folder, 2)
    assert str(folder) in said(planned(nodes, folder / "elsewhere", CHECKPOINTS=str(folder)), "warning")
    nodes.on(nodes.all[0], shutil.rmtree, folder)
    assert "none is whole" in said(planned(nodes, folder), "problem")


def test_losing_the_controllers_disk_is_refused_too(nodes, folder):
    for step in (4, 6):
        save(nodes, folder, step)
    nodes.on(nodes.all[1], shutil.rmtree, folder)
    assert "none is whole" in said(planned(nodes, folder), "problem")


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ("trainer.resume_mode=disable", set()),
        ("trainer.resume_mode=resume_path trainer.resume_from_path={}/global_step_1", {1}),
        ("", {1}),
    ],
)
def test_steps_that_a_run_goes_back_on_are_put_away_so_that_they_cannot_mix_with_its_own(nodes, folder, changes, left):
    for step in (1, 2):
        save(nodes, folder, step)
    put(nodes, nodes.all[1], folder / disk.TRACKER, b"2" if changes else b"1")
    shelf = said(planned(nodes, folder, changes.format(folder)), "warning").rpartition("now in ")[2].rstrip(".")
    assert everywhere(nodes, disk.steps, folder) == [left, left]
    assert everywhere(nodes, disk.steps, Path(shelf)) == [{1, 2} - left] * 2


def test_a_real_run_does_not_build_on_a_rehearsal(nodes, folder):
    nodes.each(Owner("verl_examples/gsm8k", is_rehearsal=True).claim, folder)
    save(nodes, folder, 1)
    assert "checkpoints of a rehearsal" in said(planned(nodes, folder), "problem")


def test_a_restart_resumes_under_a_new_date_but_another_experiment_does_not(nodes, folder, tmp_path):
    def chosen(name):
        (record := tmp_path / name).mkdir()
        result = planned(nodes, None, f"trainer.experiment_name={name}", record / "launch", CHECKPOINTS=str(folder))
        return result.export.checkpoints

    save(nodes, chosen("lr5_20260101_0900"), 1)
    assert [chosen(name) for name in ("lr5_20260102_1130", "lr6")] == [folder, folder / "verl_examples/lr6"]


def test_a_folder_that_cannot_be_told_is_said_and_the_rest_is_still_done(nodes):
    result = planned(nodes, "${hydra:runtime.cwd}/saved")
    assert ("cannot tell where" in said(result, "warning"), "++trainer.save_freq=20" in result.arguments) == (
        True,
        True,
    )


def test_a_key_that_the_script_exports_reaches_wandb_on_every_node_and_is_never_shown(nodes, folder):
    result = planned(nodes, folder, "trainer.logger=[wandb]", WANDB_API_KEY=(key := "a1" * 20))
    (netrc,) = [word.partition("=")[2] for word in result.arguments if "NETRC" in word]
    command = ["env", f"NETRC={netrc}", "python", "-c", "import wandb; print(wandb.api.api_key)"]
    assert (everywhere(nodes, subprocess.check_output, command), key in str(result)) == (
        [f"{key}\n".encode()] * 2,
        False,
    )


def test_another_world_size_is_refused_with_the_way_out(nodes, folder):
    step = save(nodes, folder, 3, world=4)
    for changes in ("", f"trainer.resume_mode=resume_path trainer.resume_from_path={step}"):
        assert "Resume on 4. Or run `python -m verl.model_merger" in said(planned(nodes, folder, changes), "problem")


def test_the_first_experiment_gets_the_platforms_folder_and_others_their_own(nodes, folder, tmp_path):
    def chosen(name):
        result = planned(nodes, None, f"trainer.experiment_name={name}", tmp_path / "launch", CHECKPOINTS=str(folder))
        return result.export.checkpoints

    assert [chosen(name) for name in "aba"] == [folder, folder / "verl_examples/b", folder]


def test_a_file_that_no_node_has_is_refused_and_one_that_some_have_is_warned_of(nodes, folder, tmp_path):
    assert "is not on any node" in said(planned(nodes, folder, "data.val_files=/absent.parquet"), "problem")
    (only_here := tmp_path / "reward.py").write_text("def compute_score(): ...")
    assert "is not on " in said(planned(nodes, folder, f"reward.custom_reward_function.path={only_here}"), "warning")
    assert "is not on " in said(planned(nodes, folder, f"model.path={tmp_path}"), "problem")


def test_data_in_the_home_folder_is_found_as_verls_loader_finds_it(nodes, folder):
    for node in nodes.all:
        put(nodes, node, Path.home() / "data/test.parquet", (TINY / "data/test.parquet").read_bytes())
    assert not said(planned(nodes, folder, "data.val_files='~/data/test.parquet'"), "problem")
    assert "is not on any node" in said(planned(nodes, folder, "data.val_files='~/data/absent.parquet'"), "problem")


def test_too_few_of_rays_cpus_are_refused(nodes, folder):
    changes = "transfer_queue.backend.SimpleStorage.num_data_storage_units=999"
    assert "1006 in all" in said(planned(nodes, folder, changes), "problem")


def keeper(kept, mode="auto"):
    return Keeper(OmegaConf.create({"trainer": {"max_actor_ckpt_to_keep": kept, "resume_mode": mode}}))


@pytest.mark.parametrize(
    ("kept", "mode", "left"), [(2, "auto", {3, 4}), (1, "disable", {1, 2, 4}), (None, "auto", {1, 2, 3, 4})]
)
def test_every_node_keeps_as_many_as_were_asked_for(nodes, folder, kept, mode, left):
    save(nodes, folder, 1)
    save(nodes, folder, 2)
    tending = keeper(kept, mode)
    for step in (3, 4):
        tending.tend(nodes, save(nodes, folder, step), step)
    assert everywhere(nodes, disk.steps, folder) == [left, left]


def test_the_only_whole_step_outlives_verls_own_pruning(nodes, folder):
    keeper(1).tend(nodes, step := save(nodes, folder, 1), 1)
    save(nodes, folder, 2, finished=False)
    nodes.on(nodes.all[0], shutil.rmtree, step / "actor")
    assert "Falling back to step 1" in said(planned(nodes, folder), "warning")


def test_a_disk_that_cannot_hold_the_next_is_warned_of(nodes, folder, capsys):
    put(nodes, nodes.all[1], sparse := save(nodes, folder, 1) / "large", b"")
    nodes.on(nodes.all[1], os.truncate, sparse, 2 * disk.room(folder))
    try:
        keeper(None).tend(nodes, sparse.parent, 1)
    finally:
        nodes.on(nodes.all[1], Path.unlink, sparse)
    assert f"cannot hold the next checkpoint on {nodes.all[1].address}:" in capsys.readouterr().err


def test_a_file_of_many_pieces_arrives_whole(nodes, folder):
    content = secrets.token_bytes(2 * nodes_module._PIECE + 5)
    put(nodes, nodes.all[1], folder / "large", content)
    nodes.carry([Parcel(nodes.all[1], folder / "large", len(content), nodes.all[0], folder / "copy")])
    assert nodes.on(nodes.all[0], Path.read_bytes, folder / "copy") == content
    assert nodes.on(nodes.all[0], os.listdir, folder) == ["copy"]
    nodes.each(shutil.rmtree, folder)


def test_an_export_that_breaks_fails_and_leaves_the_shards(nodes, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Nodes, "connected", lambda: nullcontext(nodes))
    wanted = export.Export(folder, tmp_path, world=2, since=0, needs_merging=True)
    assert "saved nothing" in export.into(Launch(), wanted).export_failure.message
    before = everywhere(nodes, disk.files, step := save(nodes, folder, 1))
    failure = export.into(Launch(), wanted).export_failure  # these are no tensors
    assert (failure.exit_code, "verl's merger exited" in failure.message) == (74, True)
    assert (everywhere(nodes, disk.files, step), list(tmp_path.iterdir())) == (before, [])

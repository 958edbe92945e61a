"""The exported model: when one is due, which checkpoint it comes from, and how it replaces the last."""

import errno
import itertools
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from containers.inside.launcher.common import everywhere, put, save
from rlboot.specs.events import Exported, NotExported
from rltrain.verl.checkpoints import disk, model_folder
from rltrain.verl.checkpoints.export import Export
from support.programs import run, write_program

HF_MODEL = "actor.checkpoint.save_contents=[model,optimizer,extra,hf_model]"
# A stand-in for verl's merger, whose weights list the files that it was given.
MERGER = """
import pathlib, sys
source, target = (pathlib.Path(word.partition("=")[2]) for word in sys.argv[3:5])
target.mkdir()
(target / "config.json").write_text("{}")
(target / "model.safetensors").write_text(" ".join(sorted(path.name for path in source.iterdir() if path.is_file())))
"""


def weights(value):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes([value, 0])


def contents(folder):
    """Without rlboot's list of the exported files."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".rlboot-export.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def save_model(nodes, folder):
    """Save a step whose Hugging Face model is on the worker. Returns that model's files."""

    def save_model(step, *extra):
        checkpoint = save(nodes, folder, step)
        files = {"model.safetensors": weights(step), **dict.fromkeys(("config.json", *extra), str(step).encode())}
        for name, content in files.items():
            put(nodes, nodes.worker, checkpoint / "actor/huggingface" / name, content)
        return files

    return save_model


@pytest.fixture
def export(folder, model_dir):
    return Export(folder, model_dir, world=2, needs_merging=False).run


def test_the_last_checkpoints_model_is_copied(launch, save_model, model_dir):
    planned = launch(HF_MODEL)
    save_model(1)
    last = save_model(2, "tokenizer.json")
    assert planned.export.run() == Exported(str(model_dir), 2)
    assert contents(model_dir) == last


def test_without_a_full_model_the_merger_gets_every_ranks_shard(launch, nodes, folder, model_dir, monkeypatch):
    write_program(nodes.root / "packages/verl/__init__.py", "")
    write_program(nodes.root / "packages/verl/model_merger.py", MERGER)
    monkeypatch.setenv("PYTHONPATH", str(nodes.root / "packages"))
    planned = launch()
    save(nodes, folder, 1)
    assert planned.export.run() == Exported(str(model_dir), 1)
    given = (model_dir / "model.safetensors").read_text().split()
    assert given == ["fsdp_config.json", "model_world_size_2_rank_0.pt", "model_world_size_2_rank_1.pt"]


def test_with_no_checkpoint_the_job_fails(export):
    result = export()
    assert "saved no checkpoint" in result.reason
    assert result.was_due


def test_truncated_weights_fail_the_export_and_no_earlier_step_is_used(export, save_model, nodes, folder, model_dir):
    save_model(1)
    save_model(2)
    put(nodes, nodes.worker, folder / "global_step_2/actor/huggingface/model.safetensors", weights(2)[:-1])
    before = everywhere(nodes, disk.files, folder)
    assert "model.safetensors is truncated" in export().reason
    assert everywhere(nodes, disk.files, folder) == before
    assert list(model_dir.iterdir()) == []


def test_verifying_weights_does_not_import_torch(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(weights(1))
    write_program(tmp_path / "packages/torch.py", "raise SystemExit('torch was imported')")
    code = "import pathlib; from rltrain.verl.checkpoints import disk; print(disk.files(pathlib.Path()))"
    done = run(sys.executable, "-c", code, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "packages")})
    assert f"'model.safetensors': {len(weights(1))}" in done.stdout, done.stderr


def test_a_save_from_a_node_whose_clock_is_behind_is_this_runs(launch, save_model, nodes, folder):
    planned = launch(f"{HF_MODEL} trainer.resume_mode=disable")
    save_model(1)
    nodes.on(nodes.worker, os.utime, folder / "global_step_1/data.pt", (time.time() - 3600,) * 2)
    assert planned.export.run().step == 1


def test_another_runs_save_is_not_exported_whatever_its_file_time(launch, save_model, nodes, folder):
    for step in (1, 9):
        save_model(step)
        nodes.on(nodes.worker, os.utime, folder / f"global_step_{step}/data.pt", (time.time() + 3600,) * 2)
    planned = launch(f"{HF_MODEL} trainer.resume_mode=disable", RLBOOT_SKIP="resume")
    assert "saved no checkpoint" in planned.export.run().reason
    save_model(1)
    assert planned.export.run().step == 1


@pytest.mark.parametrize("has_manifest", [True, False], ids=["this rlboot's", "an older rlboot's"])
def test_an_earlier_exports_files_go_and_the_users_stay(export, save_model, model_dir, has_manifest):
    save_model(1, "vocab.json", "unusual.txt" if has_manifest else "merges.txt", "lora_adapter/a")
    export()
    if not has_manifest:
        (model_dir / ".rlboot-export.json").unlink()
    users = {"notes.txt": b"mine", "code/inference.py": b"mine", "model_ema.safetensors": b"mine"}
    for name, content in users.items():
        write_program(model_dir / name, content.decode())
    second = save_model(2, "tokenizer.json")
    export()
    assert contents(model_dir) == second | users
    assert not (model_dir / "lora_adapter").exists()


def test_a_users_file_with_a_tokenizers_name_stays(export, save_model, model_dir):
    write_program(model_dir / "vocab.txt", "mine")
    for step in (1, 2):
        save_model(step)
        export()
    assert (model_dir / "vocab.txt").read_text() == "mine"


@pytest.fixture
def on_each_move(model_dir, monkeypatch):
    """Call a function before each file moves into or out of the model folder."""

    def on_each_move(function):
        def watched(source, target):
            if model_dir in (source.parent, target.parent):
                function()
            return os.replace(source, target)  # noqa: PTH105

        monkeypatch.setattr(Path, "replace", watched)

    return on_each_move


@pytest.mark.parametrize("failing", range(8))
def test_an_error_at_any_move_puts_the_previous_model_back(export, save_model, model_dir, on_each_move, failing):
    first, moves = save_model(1, "vocab.json"), itertools.count()
    export()
    save_model(2, "tokenizer.json")

    def fail_once():
        if next(moves) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    on_each_move(fail_once)
    assert export().reason == f"could not write the model to {model_dir}: No space left on device"
    assert contents(model_dir) == first


def test_a_kill_at_any_move_loses_nothing_and_the_next_export_cleans_up(
    export, save_model, folder, model_dir, on_each_move, tmp_path
):
    first, killed = save_model(1, "vocab.json"), []
    export()
    second = save_model(2, "tokenizer.json")
    on_each_move(lambda: killed.append(shutil.copytree(model_dir, tmp_path / f"killed-{len(killed)}")))
    export()
    assert len(killed) == 8
    third = save_model(3)
    for state in killed:
        visible = {name: content for name, content in contents(state).items() if not name.startswith(".")}
        assert model_folder.CONFIG not in visible or visible in (first, second)
        assert set(first.items()) <= {(Path(name).name, content) for name, content in contents(state).items()}
        Export(folder, state, world=2, needs_merging=False).run()
        assert contents(state) == third


def test_a_model_folder_that_cannot_be_written_is_refused_before_anything_moves(launch, nodes, folder, model_dir):
    model_dir.touch()
    save(nodes, folder, 1)
    (refused,) = [each for each in launch("trainer.resume_mode=disable").findings if each.kind == "problem"]
    assert refused.message == f"The model folder {model_dir} cannot be written: Not a directory."
    assert refused.check == "export"
    assert disk.steps(folder) == {1}


@pytest.mark.parametrize(
    ("changes", "env", "reason"),
    [
        ("", {"RLBOOT_SKIP": "export"}, "RLBOOT_SKIP has `export`"),
        ("trainer.save_freq=-1", {}, "turns saving off"),
        ("model_engine=veomni", {"RLBOOT_SKIP": "packages"}, "neither verifies nor merges"),
        ("actor.checkpoint.save_contents=[optimizer]", {}, "has no `model`"),
        ("model.lora_rank=8 ++actor.checkpoint.save_lora_only=True", {}, "only LoRA's weights"),
        ("trainer.default_local_dir=${now:%H}", {}, "cannot find the checkpoints"),
    ],
)
def test_a_run_with_no_model_says_why_and_needs_no_model_folder(launch, model_dir, changes, env, reason):
    model_dir.touch()
    no_model = launch(changes, **env).export
    assert isinstance(no_model, NotExported)
    assert reason in no_model.reason
    assert not no_model.was_due


def test_a_run_that_only_validates_has_no_model_to_explain(launch):
    assert launch("trainer.val_only=True").export is None


def test_with_another_verl_a_failed_export_does_not_fail_the_job(launch, another_verl):
    assert not launch(verl=another_verl).export.run().was_due

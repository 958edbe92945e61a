"""The planner for verl's SFT trainer."""

import os
import time
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

from rlboot.specs.events import Exported
from rlboot.specs.findings import refusal
from rltrain import launcher
from rltrain.plan import Plan
from rltrain.verl.sft import plan
from support import uploader

ON_EVERY_NODE = {"RLBOOT_TRAINER_RANKS": "16", "PET_NNODES": "2", "PET_NPROC_PER_NODE": "8", "PET_MASTER_ADDR": "head"}


@pytest.fixture
def make(tiny, tmp_path, monkeypatch):
    """Plan on the head of two nodes with eight GPUs each."""
    pyarrow.parquet.write_table(pyarrow.table({"messages": ["hello"] * 256}), tmp_path / "chats.parquet")
    monkeypatch.chdir(tmp_path)

    def make(flags="", changes="", runtime=ON_EVERY_NODE, **more):
        env = {"RLBOOT_NODES": "2", "RLBOOT_GPU_NODES": "2", "RLBOOT_GPUS_PER_NODE": "8", **runtime, **more}
        env |= {"CHECKPOINTS": f"{tmp_path}/kept", "RLBOOT_MODEL_DIR": f"{tmp_path}/model"}
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), **env})
        valid = f"model.path={tiny}/model data.train_files=chats.parquet trainer.logger=console"
        return plan.make(f"{flags} -m verl.trainer.sft_trainer {valid} {changes}".split())

    return make


@pytest.mark.parametrize(
    ("flags", "changes", "words"),
    [
        ("--standalone --nnodes=1", "", "separate copy of the model. Take out --standalone and --nnodes=1."),
        ("--nnodes 4", "", "expects 4 nodes"),
        ("--master_addr=localhost", "", "Take out --master_addr=localhost."),
        ("--rdzv-backend=c10d", "", "never find each other"),
        ("--nproc_per_node=16", "", "16 ranks on a node with 8 GPUs"),
        ("", "data.micro_batchsize=4", "no key data.micro_batchsize"),
        ("", "data.train_batch_size=8", "less than the 16 data-parallel ranks"),
        ("", "data.train_batch_size=512", "has 256 rows"),
        ("", "data.use_dynamic_bsz=False data.micro_batch_size_per_gpu=3", "to 2 or 4"),
        ("", "engine.ulysses_sequence_parallel_size=3", "does not divide 16 GPUs"),
        ("", "data.messages_key=chat", "no column chat"),
    ],
)
def test_what_is_sure_to_fail_is_refused(make, flags, changes, words):
    assert words in refusal(make(flags, changes).findings).message


@pytest.mark.parametrize("flags", ["", "--nnodes=1:4 --nproc-per-node gpu --rdzv_backend=c10d --rdzv_endpoint=head:1"])
def test_a_line_that_fits_gets_only_defaults(make, flags):
    assert {finding.kind for finding in make(flags, "engine=fsdp").findings} == {"default"}


def test_check_refuses_a_relative_path_that_the_code_lacks(make, tmp_path):
    (tmp_path / "main.py").touch()
    assert "model.path=./absent" in refusal(make("", "model.path=./absent", RLBOOT_CHECK="1").findings).message


def test_a_rehearsal_names_what_it_turns_off(make):
    findings = make("", "model.lora_rank=8", RLBOOT_REHEARSE="1").findings
    assert [each.message for each in findings if each.kind == "not rehearsed"] == ["LoRA"]


def test_a_worker_that_calls_itself_rank_0_is_refused(make):
    assert "--node_rank=0" in refusal(make("--node_rank=0", RLBOOT_RANK="1").findings).message


def test_a_stage_on_rays_head_only_gets_a_warning(make):
    assert [finding.kind for finding in make("--standalone --nproc_per_node=8", runtime={}).findings] == ["warning"]


def test_the_users_own_saving_is_kept(make):
    planned = make("", "trainer.default_local_dir=mine checkpoint.save_contents=[model]")
    assert planned.findings == ()
    assert "has no hf_model" in planned.export.reason


def test_the_last_save_is_exported(make, tmp_path):
    export, folder = make().export, tmp_path / "kept/gsm8k-sft/test"
    assert export.run().was_due is True
    (folder / "global_step_4/huggingface").mkdir(parents=True)
    (folder / "global_step_4/huggingface/model.safetensors").write_text("weights")
    (folder / "latest_checkpointed_iteration.txt").write_text("4")
    assert export.run() == Exported(str(tmp_path / "model"), 4)
    assert (tmp_path / "model/model.safetensors").read_text() == "weights"


def test_a_real_run_does_not_resume_from_a_rehearsal(make, tmp_path):
    assert "--nproc-per-node=1" in make("--nproc_per_node=8", RLBOOT_REHEARSE="1").arguments
    (tmp_path / "kept/gsm8k-sft/test/global_step_2").mkdir()
    assert "checkpoints of a rehearsal" in refusal(make().findings).message


def save(folder, step):
    (saved := folder / f"global_step_{step}/huggingface").mkdir(parents=True)
    (saved / "model.safetensors").write_text("weights")
    (folder / "latest_checkpointed_iteration.txt").write_text(str(step))
    return saved


def test_the_export_reads_no_upload_markers(make, tmp_path):
    export, saved = make().export, save(tmp_path / "kept/gsm8k-sft/test", 4)
    (saved / "model.safetensors.sagemaker-uploading").symlink_to("gone")  # listed, and then not there
    assert export.run() == Exported(str(tmp_path / "model"), 4)


def test_off_sagemaker_verl_prunes(make):
    assert make("", "trainer.max_ckpt_to_keep=1").arguments.count("++trainer.max_ckpt_to_keep=null") == 0


@pytest.mark.parametrize(("uploaded", "left"), [((2,), [1, 2, 3, 4]), ((2, 3, 4), [1, 3, 4])])
def test_on_sagemaker_a_step_goes_only_when_a_newer_is_uploaded(make, tmp_path, monkeypatch, uploaded, left):
    uploader.sync(monkeypatch, tmp_path)
    save(folder := tmp_path / "kept/gsm8k-sft/test", 1)  # an earlier run's
    planned = make("", "trainer.max_ckpt_to_keep=1")
    assert "++trainer.max_ckpt_to_keep=null" in planned.arguments
    time.sleep(0.02)  # file times are coarser than the clock
    for step in (2, 3, 4):
        (uploader.upload if step in uploaded else uploader.begin)(save(folder, step))
    planned.watch.__self__.prune()
    assert sorted(int(path.name[-1]) for path in folder.glob("global_step_*")) == left


def test_the_launcher_runs_a_plans_watcher_beside_the_trainer(tmp_path):
    planned = Plan([str(seen := tmp_path / "seen")], watch=seen.touch)
    planner = SimpleNamespace(only_prints=lambda _words: False, plan=lambda *_words: planned)
    trainer = "import os, sys, time; time.sleep(0.2); sys.exit(not os.path.exists(sys.argv[1]))"
    assert launcher.main(planner, ["-c", trainer], []) == 0

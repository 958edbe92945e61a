"""trl-grpo.sh's checkpoints, with stand-ins for transformers and accelerate."""

import json
import runpy
import sys
import time
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from rlboot.system.uploads import Progress
from support import uploader


@pytest.fixture
def job(tmp_path, monkeypatch):
    """One rank of a job that keeps one checkpoint. `others` is what the other nodes say of their uploads."""

    def gather(ours):
        return [*ours, *(job.others if ours and isinstance(ours[0], Progress) else ())]

    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(TrainerCallback=object))
    monkeypatch.setitem(sys.modules, "accelerate.utils", SimpleNamespace(gather_object=gather))
    module = SimpleNamespace(**runpy.run_path(find_spec("rltrain.trl.checkpoints").origin))
    args = SimpleNamespace(output_dir=tmp_path, world_size=1, process_index=0, local_process_index=0)

    def train(*numbers, while_saving=id, after_saving=id, is_rank_0=True):
        args.save_total_limit = 1
        callback = module.MarkComplete(args)
        time.sleep(0.02)  # file times are coarser than the clock
        for number in numbers:
            (step := tmp_path / f"checkpoint-{number}").mkdir()
            (step / "model.safetensors").write_text("weights")
            while_saving(step)
            (step / "optimizer.pt").write_text("state")
            state = SimpleNamespace(global_step=number, is_world_process_zero=is_rank_0, best_model_checkpoint=None)
            callback.on_save(args, state)
            after_saving(step)
        return sorted(int(step.name.partition("-")[2]) for step in tmp_path.glob("checkpoint-*"))

    job = SimpleNamespace(train=train, resume=lambda: module.last_complete(args), args=args, others=[])
    return job


@pytest.mark.parametrize("saves", [[20], [20, 40]])
def test_a_step_that_was_being_uploaded_is_resumed_from(job, tmp_path, saves):
    job.train(*saves, while_saving=uploader.begin, after_saving=uploader.finish)
    assert job.resume() == str(tmp_path / f"checkpoint-{saves[-1]}")
    assert "sagemaker" not in (tmp_path / "checkpoint-20/.rlboot.json").read_text()


def test_an_earlier_releases_manifest_may_list_markers(job, tmp_path):
    (step := tmp_path / "checkpoint-20").mkdir()
    (step / "model.safetensors").write_text("1234")
    sizes = {"model.safetensors": 4, "model.safetensors.sagemaker-uploading": 0}
    (step / ".rlboot.json").write_text(json.dumps({"ranks": 1, "sizes": sizes}))
    assert job.resume() == str(step)


@pytest.mark.parametrize(("uploaded_elsewhere", "left"), [((1, 2), [2, 3]), ((1,), [1, 2, 3])])
def test_on_sagemaker_a_step_goes_when_all_nodes_have_uploaded_a_newer(
    job, tmp_path, monkeypatch, uploaded_elsewhere, left
):
    uploader.sync(monkeypatch, tmp_path)
    job.others = [Progress(frozenset(f"checkpoint-{number}" for number in uploaded_elsewhere), has_room=True)]
    assert job.train(1, 2, 3, after_saving=uploader.upload) == left
    assert job.args.save_total_limit is None


def test_elsewhere_transformers_keeps_its_limit_and_other_nodes_prune_at_once(job):
    assert job.train(1, 2, is_rank_0=False) == [2]
    assert job.args.save_total_limit == 1

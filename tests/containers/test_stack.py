"""`build --stack`, on two stacks that public projects pin."""

import pytest

from support.images import build, failures, smoke
from support.programs import rlbake

pytestmark = [pytest.mark.docker, pytest.mark.long]

NOWHERE = dict.fromkeys(("UV_DEFAULT_INDEX", "CONDA_CHANNEL_ALIAS"), "http://127.0.0.1:9")
ON_BOTH_NODES = """
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote
def versions():
    import verl.trainer.main_ppo, vllm.entrypoints.llm
    return verl.__version__, vllm.__version__

ray.init()
for found in ray.get([versions.options(scheduling_strategy=On(n["NodeID"], False)).remote() for n in ray.nodes()]):
    print("has", *found)
"""
WRONG_SHAPE = """
python3 -m verl.trainer.main_ppo trainer.nnodes=4 trainer.n_gpus_per_node=8 \\
    actor_rollout_ref.model.path=/opt/rlbake/rehearsal/gpu-model \\
    data.train_files=/opt/rlbake/rehearsal/data/train.parquet data.val_files=/opt/rlbake/rehearsal/data/test.parquet
"""


@pytest.mark.parametrize(("verl", "vllm"), [("0.6.1", "0.11.0"), ("0.4.1", "0.8.5.post1")])
def test_an_old_stack_builds_forms_a_cluster_and_refuses_the_wrong_shape(verl, vllm, tag, tmp_path):
    (tmp_path / "requirements.txt").write_text(f"verl=={verl}\nvllm=={vllm}\n")
    build("--stack=requirements.txt", "--tag", tag, cwd=tmp_path)
    assert "Using requirements" in build("--stack=requirements.txt", "--dry-run", cwd=tmp_path, env=NOWHERE).stderr
    assert failures(smoke(tag, "static")) == {}

    done = rlbake("run", tag, "--nodes=2", "--offline", "--out", tmp_path / "out", "--", "python3", "-c", ON_BOTH_NODES)
    assert done.returncode == 0, done.stderr[-8000:]
    assert done.stdout.count(f"has {verl} {vllm}") == 2
    assert "has no token authentication" in done.stdout + done.stderr

    refused = rlbake("check", tag, "--nodes=2", "--gpus=8", "--", "bash", "-c", WRONG_SHAPE)
    assert refused.returncode == 65
    assert "trainer.nnodes" in refused.stdout + refused.stderr

"""The launcher on the real settings of verl's earlier releases."""

import pytest

from containers.inside.launcher.common import said
from rlboot.specs import events
from rltrain.verl import plan
from rltrain.verl.checkpoints.export import Export
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.source import Verl
from support import packages

pytestmark = pytest.mark.long
RELEASES = ["0.4.0", "0.4.1", "0.5.0", "0.6.1", "0.7.1", "0.8.0"]


@pytest.fixture(scope="module", params=RELEASES)
def verl(request, tmp_path_factory):
    return Verl(packages.unpack_source(f"verl=={request.param}", tmp_path_factory.mktemp("verl")) / "verl")


@pytest.fixture
def planned(verl, tiny, nodes, folder, model_dir):
    def planned(*more, **env):
        words = [
            f"actor_rollout_ref.model.path={tiny}/model",
            "algorithm.adv_estimator=grpo",
            "trainer.logger=[console]",
        ]
        words += [f"data.{split}_files={tiny}/data/train.parquet" for split in ("train", "val")]
        words += ["actor_rollout_ref.rollout.name=vllm", "actor_rollout_ref.rollout.tensor_model_parallel_size=1"]
        own = {events.VARIABLE: nodes.events(nodes.here), "CHECKPOINTS": folder, "RLBOOT_MODEL_DIR": model_dir}
        env = {name: str(value) for name, value in (own | env).items()}
        return plan.make([*words, *more], verl, ClusterView.real(nodes, env))

    return planned


def test_the_shape_and_the_saves_are_filled_in_and_one_line_says_what_is_on(verl, planned, folder):
    made = planned()
    assert said(made, "problem") == ""
    assert "step failed" not in said(made, "warning")
    assert {"trainer.nnodes=2", "trainer.save_freq=20"} <= {word.lstrip("+") for word in made.arguments}
    assert made.watch is not None
    on, _, off = said(made, "support").partition("Off: ")
    assert "saving, pruning on every node, verified resuming" in on
    assert ("the export" in on) == isinstance(made.export, Export) == (verl.version != "0.4.0")
    assert "saving at a stop" in off


def test_the_wrong_number_of_nodes_is_refused(planned):
    assert "the cluster has 2 nodes" in said(planned("trainer.nnodes=4"), "problem")


def test_a_rehearsal_is_refused_by_its_cause(planned):
    assert "no way to train on CPUs" in said(planned(RLBOOT_REHEARSE=1), "problem")

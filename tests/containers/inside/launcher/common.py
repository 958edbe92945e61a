"""What the tests in this folder, which run inside the cuda image, share with those in tests/verl_launcher."""

import io
import os
import zipfile
from pathlib import Path

from rltrain.verl import plan
from rltrain.verl.checkpoints import disk
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.source import Verl

TINY = Path("/opt/rlbake/rehearsal")
VERL = Verl.locate("verl.trainer.main_ppo")
KINDS = ("model", "optim", "extra_state")
_SECTIONS = {name: f"actor_rollout_ref.{name}" for name in ("actor", "ref", "rollout", "model")}

VALID = f"""
    algorithm.adv_estimator=grpo data.train_batch_size=256 actor.ppo_mini_batch_size=64 rollout.n=4 rollout.name=vllm
    actor.ppo_micro_batch_size_per_gpu=8 rollout.log_prob_micro_batch_size_per_gpu=8 trainer.logger=[console]
    actor.use_kl_loss=True ref.log_prob_micro_batch_size_per_gpu=8 model.path={TINY}/model
    data.train_files={TINY}/data/train.parquet data.val_files={TINY}/data/test.parquet
    reward.custom_reward_function.path=pkg://rltrain.tiny.reward
"""
CRITIC = f" algorithm.adv_estimator=gae critic.ppo_micro_batch_size_per_gpu=8 critic.model.path={TINY}/model "


def expand(text):
    """Split overrides, and add the `actor_rollout_ref.` that the tests leave out."""

    def with_section(word):
        first, dot, rest = word.lstrip("+~").partition(".")
        return word[: len(word) - len(word.lstrip("+~"))] + _SECTIONS.get(first, first) + dot + rest

    return [with_section(word) for word in text.split()]


def simulate(arguments, nodes=1, gpus=8, memory=0, verl=VERL, **env):
    return plan.make(arguments, verl, ClusterView((gpus,) * nodes, env, memory))


def said(planned, kind):
    return "\n".join(str(finding) for finding in planned.findings if finding.kind == kind)


def everywhere(nodes, function, *arguments):
    return list(nodes.each(function, *arguments).values())


def put(nodes, node, path, content=None):
    """By default, a zip file, as torch.save writes."""
    if content is None:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("data.pkl", path.name)
        content = buffer.getvalue()
    nodes.on(node, os.makedirs, path.parent, 0o755, True)
    nodes.on(node, Path.write_bytes, path, content)


def shard(folder, step, rank, kind="model", world=2):
    return folder / f"global_step_{step}/actor/{kind}_world_size_{world}_rank_{rank}.pt"


def save(nodes, folder, step, *, order=(0, 1), world=2, controller=1, finished=True, tracked=True):
    """As verl does: each rank writes on its own node, and then the controller writes data.pt and the tracker."""
    for rank in range(world):
        for kind in KINDS:
            put(nodes, nodes.all[order[rank % 2]], shard(folder, step, rank, kind, world))
    put(nodes, nodes.all[order[0]], folder / f"global_step_{step}/actor/fsdp_config.json", b"{}")
    if finished:
        put(nodes, nodes.all[controller], folder / f"global_step_{step}/data.pt")
    if finished and tracked:
        put(nodes, nodes.all[controller], folder / disk.TRACKER, str(step).encode())
    return folder / f"global_step_{step}"

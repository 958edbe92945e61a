"""What the tests in this folder share. They run inside the cuda image, on its own verl."""

from pathlib import Path

from rlboot.specs.settings import Settings
from rltrain.verl import plan
from rltrain.verl.place import Place
from rltrain.verl.source import Verl

TINY = Path("/opt/rlbake/rehearsal")
VERL = Verl.behind("verl.trainer.main_ppo")
_SHORT = {"actor": "actor_rollout_ref.actor", "ref": "actor_rollout_ref.ref"}
_SHORT |= {"rollout": "actor_rollout_ref.rollout", "model": "actor_rollout_ref.model"}

SOUND = f"""
    algorithm.adv_estimator=grpo data.train_batch_size=256 actor.ppo_mini_batch_size=64 rollout.n=4 rollout.name=vllm
    actor.ppo_micro_batch_size_per_gpu=8 rollout.log_prob_micro_batch_size_per_gpu=8 trainer.logger=[console]
    actor.use_kl_loss=True ref.log_prob_micro_batch_size_per_gpu=8 model.path={TINY}/model
    data.train_files={TINY}/data/train.parquet data.val_files={TINY}/data/test.parquet
    reward.custom_reward_function.path=pkg://rltrain.tiny.reward
"""
CRITIC = f" algorithm.adv_estimator=gae critic.ppo_micro_batch_size_per_gpu=8 critic.model.path={TINY}/model "


def spelt_out(text):
    """Overrides, in which actor_rollout_ref is left out."""

    def whole(word):
        first, dot, rest = word.lstrip("+~").partition(".")
        return word[: len(word) - len(word.lstrip("+~"))] + _SHORT.get(first, first) + dot + rest

    return [whole(word) for word in text.split()]


def imagined(arguments, nodes=1, gpus=8, memory=0, verl=VERL, **env):
    return plan.make(arguments, verl, Place((gpus,) * nodes, env, Settings.read(env), Path("/tmp/unused"), memory))


def said(planned, kind):
    return "\n".join(str(finding) for finding in planned.findings if finding.kind == kind)

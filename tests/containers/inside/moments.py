"""A reward and a loss that the test can hold up, by making /gate/hold-rollout or /gate/hold-update."""

import time
from pathlib import Path

from verl.trainer.ppo.core_algos import compute_policy_loss_vanilla, register_policy_loss

from rltrain.tiny import reward


def wait_at(gate, seconds):
    if Path(f"/gate/hold-{gate}").exists():
        Path(f"/gate/in-{gate}").touch()
        time.sleep(seconds)


def compute_score(**arguments):
    wait_at("rollout", 600)
    return reward.compute_score(**arguments)


@register_policy_loss("held")
def loss(*arguments, **named):
    wait_at("update", 3)
    return compute_policy_loss_vanilla(*arguments, **named)

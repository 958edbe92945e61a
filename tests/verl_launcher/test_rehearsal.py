"""What a rehearsal changes."""

import pytest

from containers.inside.launcher.common import said
from rlboot.specs import folders

RECIPE = """
    rollout.name=cpu trainer.nnodes=2 trainer.n_gpus_per_node=1 actor.use_dynamic_bsz=True rollout.n=2
    data.train_batch_size=4 actor.ppo_mini_batch_size=4 data.max_response_length=32 trainer.total_training_steps=2
"""


@pytest.fixture
def rehearsal(launch):
    return lambda changes: launch(f"{RECIPE} {changes}", RLBOOT_REHEARSE=1)


@pytest.mark.parametrize(
    ("override", "change"),
    [
        ("data.train_batch_size=1024", "data.train_batch_size=4 (was 1024)"),
        ("data.max_response_length=1024", "data.max_response_length=32"),
        ("trainer.total_training_steps=500", "trainer.total_training_steps=2"),
        ("trainer.nnodes=4 rollout.tensor_model_parallel_size=8", "tensor_model_parallel_size=1 (was 8)"),
        (
            "trainer.logger=[console,tensorboard,wandb] +ray_kwargs.ray_init.runtime_env.env_vars.WANDB_MODE=offline",
            "trainer.logger=[console,tensorboard]",
        ),
    ],
)
def test_a_recipes_overrides_are_shrunk(rehearsal, override, change):
    assert change in said(rehearsal(override), "rehearsal")


def test_the_tiny_task_keeps_the_sizes_that_it_learns_with(rehearsal, tiny, monkeypatch):
    monkeypatch.setattr(folders, "TINY", tiny)
    changes = said(rehearsal("data.train_batch_size=64 trainer.total_training_steps=40"), "rehearsal")
    assert "data.train_batch_size" not in changes
    assert "total_training_steps" not in changes


def test_what_it_does_not_prove_is_named(rehearsal):
    result = rehearsal("model.lora_rank=8 rollout.multi_turn.enable=True")
    assert said(result, "not rehearsed") == "not rehearsed: LoRA\nnot rehearsed: tool calls"

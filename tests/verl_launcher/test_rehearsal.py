"""What a rehearsal changes."""

import json

import pytest

from containers.inside.launcher.common import said
from rlboot.specs import folders
from rlboot.system import fork_server
from rltrain.verl import stand_in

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


@pytest.mark.parametrize(("forks", "gigabytes", "is_replaced"), [(True, 8, False), (True, 6, True), (False, 8, True)])
def test_smollm2_is_replaced_only_where_it_does_not_fit(rehearsal, nodes, monkeypatch, forks, gigabytes, is_replaced):
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49152}
    sizes |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
    (model := nodes.root / "smol").mkdir()
    (model / "config.json").write_text(json.dumps(sizes))
    (model / "model.safetensors").touch()
    monkeypatch.setattr("rltrain.verl.rehearsal.memory_limit", lambda: gigabytes * 1e9)
    monkeypatch.setattr("tempfile.tempdir", str(nodes.disk))
    monkeypatch.setattr(stand_in, "make", lambda *_: None)
    if forks:
        monkeypatch.setenv(fork_server.VARIABLE, "/forks")
    assert ("the real model" in said(rehearsal(f"model.path={model}"), "not rehearsed")) == is_replaced


def test_what_it_does_not_prove_is_named(rehearsal):
    result = rehearsal("model.lora_rank=8 rollout.multi_turn.enable=True")
    assert said(result, "not rehearsed") == "not rehearsed: LoRA\nnot rehearsed: tool calls"

"""verl's SFT trainer, unpatched, under torchrun's runtime."""

import pyarrow
import pyarrow.parquet
import pytest

from support.rehearsals import heads_log, rehearse

pytestmark = [pytest.mark.docker, pytest.mark.long]

# The tiny model without its weights stands for one that is too large to bake.
SETUP = "cp -r /opt/rlbake/rehearsal/model /tmp/policy && rm /tmp/policy/model.safetensors"
SCRIPT = """
torchrun --nnodes=$NNODES --node_rank=$NODE_RANK --nproc_per_node=8 -m verl.trainer.sft_trainer \
    engine=fsdp engine.ulysses_sequence_parallel_size=2 model.path=/tmp/policy \
    data.train_files=/chats.parquet data.val_files=/chats.parquet
"""


def test_sft_rehearses_with_a_rank_on_each_node(cuda, tmp_path):
    chats = [
        [{"role": "user", "content": f"{n} plus {n}?"}, {"role": "assistant", "content": f"{2 * n}"}]
        for n in range(256)
    ]
    pyarrow.parquet.write_table(pyarrow.table({"messages": chats}), tmp_path / "chats.parquet")
    out, flags = tmp_path / "out", ["-v", f"{tmp_path}/chats.parquet:/chats.parquet:ro", "-e", f"RLBOOT_SETUP={SETUP}"]
    report = rehearse(out, *flags, "--", "bash", "-c", SCRIPT, image=cuda)
    saved = {path.name for path in (out / "checkpoints/gsm8k-sft/test/global_step_2").iterdir()}
    assert {"model_world_size_2_rank_0.pt", "model_world_size_2_rank_1.pt"} <= saved
    assert "val/loss" in heads_log(out)
    assert report["model"] == "/opt/ml/model"
    assert (out / "model/model.safetensors").exists() is True

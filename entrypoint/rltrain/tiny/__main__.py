"""python -m rltrain.tiny DIR: write tiny random models, and a task that they can learn, under DIR."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

from rltrain.tiny.reward import ANSWER_LENGTH

_PAD, _OPEN, _CLOSE = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
_CHAT_TEMPLATE = (
    "{% for turn in messages %}" + _OPEN + "{{ turn['role'] }}\n{{ turn['content'] }}" + _CLOSE + "\n{% endfor %}"
    "{% if add_generation_prompt %}" + _OPEN + "assistant\n{% endif %}"
)
_TICKETS = {"train": range(1024), "test": range(1024, 1032)}


def write_model(folder: Path, head_size: int, dtype: torch.dtype) -> None:
    """A two-layer Qwen2 that reads bytes, so that any text can be its prompt."""
    tokens = [*sorted(ByteLevel.alphabet()), _PAD, _OPEN, _CLOSE]
    tokenizer = _tokenizer({token: index for index, token in enumerate(tokens)})
    architecture = Qwen2Config(
        num_hidden_layers=2,
        hidden_size=4 * head_size,
        intermediate_size=8 * head_size,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        vocab_size=len(tokens),
        pad_token_id=tokens.index(_PAD),
        eos_token_id=tokens.index(_CLOSE),
    )
    torch.manual_seed(0)
    Qwen2ForCausalLM(architecture).to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    for file in folder.iterdir():
        file.chmod(0o644)  # safetensors writes its file for the owner alone


def _tokenizer(vocabulary: dict[str, int]) -> Any:
    shared = {"pad_token": _PAD, "eos_token": _CLOSE, "chat_template": _CHAT_TEMPLATE}
    if not transformers.__version__.startswith("4."):
        return Qwen2Tokenizer(vocab=vocabulary, merges=[], extra_special_tokens=[_OPEN], **shared)
    with tempfile.TemporaryDirectory() as folder:  # transformers 4 takes a vocabulary only from files
        (words := Path(folder, "vocab.json")).write_text(json.dumps(vocabulary))
        (merges := Path(folder, "merges.txt")).write_text("#version: 0.2\n")
        slow = Qwen2Tokenizer(str(words), str(merges), additional_special_tokens=[_OPEN], **shared)
        slow.save_pretrained(folder)
        return transformers.AutoTokenizer.from_pretrained(folder)


def write_task(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, tickets in _TICKETS.items():
        rows = [
            {
                "data_source": "rlbake/digits",
                "prompt": [{"role": "user", "content": f"{ANSWER_LENGTH} digits for ticket {ticket}"}],
                "reward_model": {"style": "rule", "ground_truth": "any digits"},
                "extra_info": {"split": split, "index": ticket},
            }
            for ticket in tickets
        ]
        pandas.DataFrame(rows).to_parquet(folder / f"{split}.parquet")


if __name__ == "__main__":
    write_model(Path(sys.argv[1], "model"), 16, torch.float32)
    write_model(Path(sys.argv[1], "gpu-model"), 128, torch.bfloat16)  # attention kernels take only some head sizes
    write_task(Path(sys.argv[1], "data"))

"""The sizes of public models, as their config.json files give them."""

import json

_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")


def _config(model_type, architecture, sizes, vocabulary, context, **more):
    about = {"model_type": model_type, "architectures": [f"{architecture}ForCausalLM"], "dtype": "bfloat16"}
    about |= {"vocab_size": vocabulary, "max_position_embeddings": context, "tie_word_embeddings": False}
    return about | dict(zip(_KEYS, sizes, strict=True)) | more


_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "head_dim": 128}
CONFIGS = {
    # Qwen2.5
    "0.5B": _config("qwen2", "Qwen2", (896, 4864, 24, 14, 2), 151936, 32768, tie_word_embeddings=True),
    "1.5B": _config("qwen2", "Qwen2", (1536, 8960, 28, 12, 2), 151936, 32768, tie_word_embeddings=True),
    "3B": _config("qwen2", "Qwen2", (2048, 11008, 36, 16, 2), 151936, 32768, tie_word_embeddings=True),
    "7B": _config("qwen2", "Qwen2", (3584, 18944, 28, 28, 4), 152064, 131072),
    "14B": _config("qwen2", "Qwen2", (5120, 13824, 48, 40, 8), 152064, 131072),
    "32B": _config("qwen2", "Qwen2", (5120, 27648, 64, 40, 8), 152064, 131072),
    "72B": _config("qwen2", "Qwen2", (8192, 29568, 80, 64, 8), 152064, 131072),
    # Qwen3, and Llama 3.1
    "4B": _config("qwen3", "Qwen3", (2560, 9728, 36, 32, 8), 151936, 262144, tie_word_embeddings=True, head_dim=128),
    "30B-A3B": _config("qwen3_moe", "Qwen3Moe", (2048, 6144, 48, 32, 4), 151936, 40960, **_EXPERTS),
    "8B": _config("llama", "Llama", (4096, 14336, 32, 32, 8), 128256, 131072),
}
# MiB, as AWS or the maker states it.
L40S, H100, MI300X = 45776, 81920, 196608


def write(folder, size, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[size] | changes))
    return folder

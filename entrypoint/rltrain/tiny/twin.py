"""twin.py CONFIG TOKENIZER FOLDER TRUST: write a tiny random model of that architecture, with that tokenizer."""

import sys
from contextlib import suppress

import torch
import transformers

_LAYERS = 2
# Each is a ceiling, for a configuration that has the key.
_SIZES = {
    "hidden_size": 64,
    "head_dim": 16,
    "intermediate_size": 128,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "num_hidden_layers": _LAYERS,
    "max_window_layers": _LAYERS,
    "first_k_dense_replace": 1,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
}


def main(config_from: str, tokenizer_from: str, folder: str, trust: bool) -> None:
    config = transformers.AutoConfig.from_pretrained(config_from, trust_remote_code=trust)
    shares_heads = getattr(config, "num_key_value_heads", None) not in (None, config.num_attention_heads)
    sizes = {**_SIZES, "num_attention_heads": 4, "num_key_value_heads": 2 if shares_heads else 4}
    for key, most in sizes.items():
        if isinstance(value := getattr(config, key, None), int) and value > most:
            with suppress(AttributeError):  # some are derived from the others
                setattr(config, key, most)
    for key in ("layer_types", "mlp_layer_types", "no_rope_layers"):
        if isinstance(value := getattr(config, key, None), list):
            setattr(config, key, [*value[: _LAYERS - 1], value[-1]])
    vars(config).pop("quantization_config", None)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, trust_remote_code=trust)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer_from, trust_remote_code=trust).save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4] == "1")

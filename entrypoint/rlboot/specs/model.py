"""A model's sizes, from its config.json."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# For these, `Model.parameters` is no more than the truth, and every layer has full attention.
_WELL_KNOWN = re.compile(r"llama|mistral|mixtral|qwen[23](_moe)?|qwen2(_5)?_vl")


@dataclass(frozen=True)
class Model:
    name: str
    sizes: Mapping[str, Any]
    has_weights: bool = True

    @classmethod
    def of(cls, name: str, config: Mapping[str, Any], *, has_weights: bool = True) -> "Model":
        return cls(name, {**(config.get("text_config") or {}), **config}, has_weights)

    @property
    def heads(self) -> int | None:
        return self.sizes.get("num_attention_heads")

    @property
    def key_value_heads(self) -> int | None:
        return self.sizes.get("num_key_value_heads") or self.heads

    @property
    def context(self) -> int | None:
        return self.sizes.get("max_position_embeddings")

    @property
    def is_well_known(self) -> bool:
        has_dense_layers = self.sizes.get("mlp_only_layers") or self.sizes.get("decoder_sparse_step", 1) != 1
        return bool(_WELL_KNOWN.fullmatch(str(self.sizes.get("model_type")))) and not has_dense_layers

    @property
    def is_quantized(self) -> bool:
        return bool(self.sizes.get("quantization_config"))

    def splits(self, gpus: int) -> bool:
        return not self.why_not_split(gpus)

    def why_not_split(self, gpus: int) -> str | None:
        """What keeps its attention heads from dividing among that many GPUs, as far as they are known."""
        heads, for_keys = self.heads or gpus, self.key_value_heads or gpus
        if heads % gpus:
            return f"does not divide the {heads} attention heads of {self.name}"
        if for_keys % gpus and gpus % for_keys:
            return f"neither divides the {for_keys} key-value heads of {self.name}, nor is a multiple of them"
        return None

    def tensor_sizes(self, gpus: int) -> list[int]:
        """The degrees of tensor parallelism that a node with that many GPUs allows."""
        return [size for size in range(1, gpus + 1) if gpus % size == 0 and self.splits(size)]

    @property
    def parameters(self) -> int | None:
        """An estimate, for the usual transformer with a gated MLP or experts. Without it, the rest below raise."""
        with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
            return self.embeddings * (1 if self.sizes.get("tie_word_embeddings") else 2) + self.layers * self.layer
        return None

    @property
    def hidden(self) -> int:
        return int(self.sizes["hidden_size"])

    @property
    def layers(self) -> int:
        return int(self.sizes["num_hidden_layers"])

    @property
    def vocabulary(self) -> int:
        return int(self.sizes["vocab_size"])

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def head_size(self) -> int:
        return int(self.sizes.get("head_dim") or self.hidden // self.sizes["num_attention_heads"])

    @property
    def experts(self) -> int:
        counts = map(self.sizes.get, ("num_experts", "num_local_experts", "n_routed_experts"))
        return int(next(filter(None, counts), 1))

    @property
    def layer(self) -> int:
        """The parameters of one layer."""
        return self.hidden * (2 * self._attention_width + 3 * self.experts * self._mlp_width)

    @property
    def expert_parameters(self) -> int:
        return self.layers * self.hidden * 3 * self.experts * self._mlp_width if self.experts > 1 else 0

    @property
    def active_width(self) -> int:
        """Of the MLP, or of the experts that one token passes through."""
        return self._mlp_width * int(self.sizes.get("num_experts_per_tok") or 1)

    @property
    def caches_every_token(self) -> bool:
        """Whether every layer surely keeps a key and a value for each."""
        return self.is_well_known and not (
            self.sizes.get("sliding_window") and self.sizes.get("use_sliding_window", True)
        )

    def cache_per_token(self, tensor: int) -> int:
        """In bytes, on one of that many GPUs, if it caches every token."""
        return 2 * 2 * self.layers * max(1, (self.key_value_heads or 1) // tensor) * self.head_size

    def adapters(self, rank: int) -> int:
        """The parameters of LoRA on queries and values, which is the least that is usual."""
        return self.layers * rank * (2 * self.hidden + self._attention_width)

    @property
    def _attention_width(self) -> int:
        return self.head_size * int(self.sizes["num_attention_heads"] + self.key_value_heads)

    @property
    def _mlp_width(self) -> int:
        return int(self.sizes.get("moe_intermediate_size") or self.sizes["intermediate_size"])

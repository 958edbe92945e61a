"""A model's sizes, from its config.json."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from rltrain.verl.cluster_view import ClusterView

# For these, `Model.parameters` is no more than the truth, and every layer has full attention.
_WELL_KNOWN = re.compile(r"llama|mistral|mixtral|qwen[23](_moe)?|qwen2(_5)?_vl")


@dataclass(frozen=True)
class Model:
    name: str
    sizes: Mapping[str, Any]
    has_weights: bool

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
    def head_size(self) -> int:
        return int(self.sizes.get("head_dim") or self.sizes["hidden_size"] // self.sizes["num_attention_heads"])

    @property
    def experts(self) -> int:
        counts = map(self.sizes.get, ("num_experts", "num_local_experts", "n_routed_experts"))
        return next(filter(None, counts), 1)

    @property
    def is_well_known(self) -> bool:
        return bool(_WELL_KNOWN.fullmatch(str(self.sizes.get("model_type"))))

    @property
    def is_quantized(self) -> bool:
        return bool(self.sizes.get("quantization_config"))

    @property
    def parameters(self) -> int | None:
        """An estimate, for the usual transformer with a gated MLP or experts."""
        sizes = self.sizes
        with suppress(KeyError, TypeError):
            hidden, heads = sizes["hidden_size"], sizes["num_attention_heads"]
            attention = 2 * hidden * self.head_size * (heads + self.key_value_heads)
            mlp = 3 * hidden * self.experts * (sizes.get("moe_intermediate_size") or sizes["intermediate_size"])
            embeddings = sizes["vocab_size"] * hidden * (1 if sizes.get("tie_word_embeddings") else 2)
            return int(embeddings + sizes["num_hidden_layers"] * (attention + mlp))
        return None


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))


def find(name: str, overrides: Mapping[str, Any], cluster: ClusterView) -> Model | None:
    folder = cluster.path(name)
    if folder.is_dir():
        file, has_weights = (
            folder / "config.json",
            any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir()),
        )
    elif is_hub_id(name) and (fetched := _from_the_hub(name, may_download=cluster.nodes is not None)):
        file, has_weights = fetched, True
    else:
        return None
    with suppress(OSError, ValueError):
        sizes = {**json.loads(file.read_bytes()), **overrides.get("model_config", overrides)}
        return Model(name, {**(sizes.get("text_config") or {}), **sizes}, has_weights)
    return None


@cache
def _from_the_hub(name: str, *, may_download: bool) -> Path | None:
    import huggingface_hub

    with suppress(Exception):  # the trainer will report the error itself
        return Path(huggingface_hub.hf_hub_download(name, "config.json", local_files_only=not may_download))
    return None

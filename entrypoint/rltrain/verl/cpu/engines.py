"""verl's own FSDP2 engines, without the parts that need a GPU."""

from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForTokenClassification
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine, FSDPEngineWithLMHead, FSDPEngineWithValueHead


class _OnCpu(FSDPEngine):
    engine_config: Any

    def _build_fsdp_module(self, module: Any) -> Any:
        asked = self.engine_config
        self.engine_config = replace(
            asked,
            # verl offloads a reference model into pinned memory, and only a GPU driver can pin.
            offload_policy=False,
            forward_only=False,
            # Most CPUs have no bfloat16 instructions, and take many minutes over one step without them.
            mixed_precision={"param_dtype": "fp32"},
        )
        try:
            return super()._build_fsdp_module(module)
        finally:
            self.engine_config = asked


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class PolicyEngine(_OnCpu, FSDPEngineWithLMHead):
    """The actor, and the reference model."""


@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cpu")
class CriticEngine(_OnCpu, FSDPEngineWithValueHead):
    def _build_module(self) -> Any:
        # verl's loader for value models asks for flash-attn whatever the configuration says.
        torch.manual_seed(self.engine_config.seed)
        architecture = self.model_config.hf_config
        architecture.update({"num_labels": 1, "classifier_dropout": 0.0})
        return AutoModelForTokenClassification.from_pretrained(
            self.model_config.local_path, config=architecture, attn_implementation="sdpa", dtype=torch.float32
        )

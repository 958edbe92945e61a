"""Megatron's parallel sizes, and what Megatron-core asserts of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlboot.specs.model import Model

# For each field of a Grid, its key under a role's `megatron`.
KEYS = {
    "tensor": "tensor_model_parallel_size",
    "pipeline": "pipeline_model_parallel_size",
    "context": "context_parallel_size",
    "expert": "expert_model_parallel_size",
    "expert_tensor": "expert_tensor_parallel_size",
    "virtual": "virtual_pipeline_model_parallel_size",
}
OPTIONAL = ("expert_tensor", "virtual")
_ENDS = ("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage")
_COUNTED_AS_LAYERS = ("account_for_embedding_in_pipeline_split", "account_for_loss_in_pipeline_split")

Error = tuple[str, str]  # the field to change, and the rest of a sentence that begins with its key


@dataclass(frozen=True)
class Grid:
    tensor: int = 1
    pipeline: int = 1
    context: int = 1
    expert: int = 1
    expert_tensor: int | None = None  # None follows `tensor`
    virtual: int | None = None

    @property
    def replica(self) -> int:
        """The GPUs of one data-parallel rank."""
        return self.tensor * self.pipeline * self.context

    @property
    def expert_replica(self) -> int:
        """The GPUs that divide one copy of the experts."""
        return self.expert * (self.expert_tensor or self.tensor) * self.pipeline

    def share_of(self, model: Model) -> float:
        """The part of its parameters that the average GPU holds."""
        in_experts = model.expert_parameters / (model.parameters or 1)
        return in_experts / self.expert_replica + (1 - in_experts) / (self.tensor * self.pipeline)

    def errors_on(self, gpus: int, gpus_text: str) -> Iterator[Error]:
        """From initialize_model_parallel."""
        if gpus % self.replica:
            others = f"{KEYS['pipeline']}={self.pipeline} x {KEYS['context']}={self.context}"
            yield "tensor", f"x {others} is {self.replica}, which does not divide {gpus_text}"
        elif gpus % self.expert_replica:
            others = f"{KEYS['expert_tensor']}={self.expert_tensor or self.tensor} x {KEYS['pipeline']}={self.pipeline}"
            yield "expert", f"x {others} is {self.expert_replica}, which does not divide {gpus_text}"
        if self.virtual and self.pipeline == 1:
            yield "virtual", f"needs a {KEYS['pipeline']} of 2 or more"

    def errors_for(self, model: Model, overrides: Mapping[str, Any]) -> Iterator[Error]:
        """From TransformerConfig, get_num_layers_to_build and the MoE layer. It takes override_transformer_config."""
        if error := model.why_not_split(self.tensor):
            yield "tensor", error
        if model.experts % self.expert:
            has_none = f"needs a mixture of experts, and {model.name} has no experts"
            yield (
                "expert",
                has_none if model.experts == 1 else f"does not divide the {model.experts} experts of {model.name}",
            )
        if self.pipeline > 1 and model.parameters and not overrides.get("pipeline_model_parallel_layout"):
            yield from self._stage_errors(model, overrides)

    def _stage_errors(self, model: Model, overrides: Mapping[str, Any]) -> Iterator[Error]:
        ends = [overrides[key] for key in _ENDS if overrides.get(key)]
        added = sum(bool(overrides.get(key)) for key in _COUNTED_AS_LAYERS)
        layers, stages = (overrides.get("num_layers") or model.layers) + added - sum(ends), self.pipeline - len(ends)
        if bool(layers) != bool(stages) or layers % (stages or 1):
            if ends:
                yield (
                    "pipeline",
                    f"leaves {layers} layers of {model.name} for {stages} middle stages, which do not divide",
                )
            else:
                counting = f", with {added} for the embedding or the loss" * bool(added)
                yield "pipeline", f"does not divide the {layers} layers of {model.name}{counting}"
        elif uneven := [size for size in (*ends, layers // (stages or 1)) if size % (self.virtual or 1)]:
            yield "virtual", f"does not divide the {uneven[0]} layers of a pipeline stage of {model.name}"

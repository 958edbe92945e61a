"""What a job keeps on each GPU in each phase of a step, in bytes.

Weights, gradients, the optimiser's state and one sequence's cache are lower bounds. The rest are estimates.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rlboot.specs.model import Model

HALF, SINGLE = 2, 4  # bytes in a bfloat16, and in a float32
CUDAS_OWN = 2e9  # the contexts of the engine's process and the trainer's, and NCCL's buffers
# An engine's options with which it may need less than is worked out here.
SAVES_MEMORY = re.compile(r"offload|parallel|kv.cache|quant|blocks|override|mem.fraction")
_ROOMY = 0.25  # of an engine's memory, for its cache. With less, few sequences run at once.


@dataclass(frozen=True)
class Engine:
    """A rollout engine, on one of its GPUs."""

    model: Model
    allowance: float
    tensor: int = 1
    context: int = 0  # vLLM does not start unless one sequence of this many tokens fits its cache
    batch_tokens: int = 8192
    sequences: int = 256
    stages: int = 1  # the GPUs that divide the weights beyond `tensor`: a pipeline's, or those of parallel experts

    @property
    def weights(self) -> float:
        return HALF * (self.model.parameters or 0) / self.tensor / self.stages

    @property
    def one_sequence(self) -> float:
        return self.context * self.model.cache_per_token(self.tensor) / self.stages * self.model.caches_every_token

    @property
    def activations(self) -> float:
        """The engine measures these at its start, with its largest batch, and gives its cache what is left."""
        model = self.model
        forward = self.batch_tokens * HALF * (3 * model.active_width / self.tensor + 5 * model.hidden)
        return max(forward, self.sequences * model.vocabulary * 9 * SINGLE)  # the sampler sorts the logits

    @property
    def cache(self) -> float:
        return self.allowance - self.weights - self.activations

    @property
    def is_roomy(self) -> bool:
        return self.cache >= max(_ROOMY * self.allowance, 1.5 * self.one_sequence)


@dataclass(frozen=True)
class Training:
    """One model in training, on one GPU."""

    model: Model
    # What the GPU holds for each parameter during an update, once sharding and offload are taken into account.
    weight: float
    gradient: float
    optimiser: float
    tokens: int  # in a micro batch
    lora_rank: int = 0
    offloads_weights: bool = False  # between updates
    offloads_optimiser: bool = False
    gathered_layers: int = 2  # that sharding makes whole at one time
    recomputes: bool = True  # gradient checkpointing
    logit: float = 0  # bytes for each token and each word of the vocabulary
    is_critic: bool = False
    scatters_gradients: bool = True  # whether a layer's are whole until sharding divides them
    tensor: int = 1  # the GPUs that divide each token's activations and logits

    @classmethod
    def with_deepspeed(cls, model: Model, stage: int, ranks: int, tokens: int, lora_rank: int) -> "Training":
        """In bfloat16. Each stage shards one part more: Adam's state with float32 weights, gradients, then weights."""
        parts = {3: HALF, 2: HALF, 1: 3 * SINGLE}
        weight, gradient, optimiser = (size / (ranks if stage >= since else 1) for since, size in parts.items())
        return cls(model, weight, gradient, optimiser, tokens, lora_rank, gathered_layers=2 * (stage == 3))

    @property
    def weights(self) -> float:
        return self._parameters * self.weight

    @property
    def state(self) -> float:
        return self.weights + self._trained * (self.gradient + self.optimiser)

    @property
    def idle_state(self) -> float:
        weights = 0 if self.offloads_weights else self.weights
        return weights + (0 if self.offloads_optimiser else self._trained * self.optimiser)

    def activations(self, tokens: int, *, with_gradients: bool) -> float:
        """With the whole layers that sharding gathers, and the gradients that it has yet to divide."""
        model = self.model
        one_layer = tokens * HALF * (4 * model.active_width + 12 * model.hidden) / self.tensor
        gathered = HALF * (self.gathered_layers * model.layer + 2 * model.embeddings * bool(self.gathered_layers))
        if not with_gradients:
            return one_layer + gathered
        kept = model.layers * (tokens * HALF * model.hidden / self.tensor if self.recomputes else one_layer)
        whole_gradients = 0 if self.lora_rank else (HALF + SINGLE) * max(model.layer, model.embeddings)
        return one_layer + gathered + kept + whole_gradients * self.scatters_gradients

    def logits(self, tokens: int) -> float:
        return tokens * self.model.vocabulary * self.logit / self.tensor

    @property
    def _parameters(self) -> int:
        has_unused_head = self.is_critic and not self.model.sizes.get("tie_word_embeddings")
        return (self.model.parameters or 0) - self.model.embeddings * has_unused_head

    @property
    def _trained(self) -> int:
        return self.model.adapters(self.lora_rank) if self.lora_rank else self._parameters


@dataclass(frozen=True)
class Phase:
    name: str
    engine: Engine | None = None  # if it is awake
    state: float = 0
    activations: float = 0
    logits: float = 0

    @property
    def least(self) -> float:
        return self.state + (self.engine.weights + self.engine.one_sequence if self.engine else 0)

    @property
    def parts(self) -> dict[str, float]:
        engine = self.engine
        weights, cache, own = (engine.weights, max(0, engine.cache), engine.activations) if engine else (0, 0, 0)
        trainer = {"trainer state": self.state, "activations": self.activations + own, "logits": self.logits}
        return {"engine weights": weights, "engine cache": cache, **trainer}

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Usage:
    gpu: int  # its size
    engine: Engine | None = None
    trainings: Mapping[str, Training] = field(default_factory=dict)  # by the names of their phases
    shares_gpus: bool = True  # whether the engine is on the trainer's GPUs
    sleeps: bool = True  # whether it then frees its memory while the trainer works
    frozen: float = 0  # a reference model that stays on the GPU
    scoring_tokens: int = 0  # in a micro batch of the pass without gradients, if that has a size of its own

    @property
    def phases(self) -> list[Phase]:
        return list(self._phases())

    def fits(self, share_for_estimates: float = 1) -> bool:
        """With a share below 1, whether it fits even if the trainer's activations and logits are that much off."""
        return all(
            phase.total + (phase.activations + phase.logits) * (1 / share_for_estimates - 1) + CUDAS_OWN <= self.gpu
            for phase in self.phases
        )

    def _phases(self) -> Iterator[Phase]:
        idle = self.frozen + sum(training.idle_state for training in self.trainings.values())
        awake = self.engine if self.shares_gpus and not self.sleeps else None
        if self.engine:
            yield Phase("generate", self.engine, idle if self.shares_gpus else 0)
        for name, training in self.trainings.items():
            others = idle - training.idle_state
            if (tokens := self.scoring_tokens) and not training.is_critic:
                state = others + max(training.idle_state, training.weights)
                activations = training.activations(tokens, with_gradients=False)
                yield Phase("log probs", awake, state, activations, training.logits(tokens))
            activations = training.activations(training.tokens, with_gradients=True)
            yield Phase(name, awake, others + training.state, activations, training.logits(training.tokens))

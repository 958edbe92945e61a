"""FSDP and FSDP2."""

from collections.abc import Iterator
from functools import partial

from rlboot.specs.findings import Finding, nearest, problem
from rlboot.specs.fitting import Changes
from rlboot.specs.memory import HALF, SINGLE, Training
from rlboot.specs.model import Model
from rltrain.verl.backends.base import CAUSE, FSDP_STRATEGIES, Backend
from rltrain.verl.config_keys import ACTOR, MODEL, REF
from rltrain.verl.layouts.fsdp import FsdpLayout
from rltrain.verl.run import MODELS, VerlRun

ENGINES = {ACTOR: f"{ACTOR}.fsdp_config", REF: f"{REF}.fsdp_config", "critic": "critic.fsdp"}  # each role's section
_LOGIT = 6  # bytes: the logits in bfloat16, their gradient, and one working copy
_LOGIT_WITH_PLAIN_ENTROPY = 14  # with a softmax and a product in float32
_SAVED_BYTES = {"model": SINGLE, "optimizer": 2 * SINGLE}
_LORA_RANK = 32


class Fsdp(Backend):
    uses_transformers = True
    can_be_rehearsed = True

    @classmethod
    def trains(cls, run: VerlRun) -> bool:
        return all(run.config[f"{role}.strategy"] in FSDP_STRATEGIES for role in run.trained)

    def shard_group(self, role: str) -> int:
        """How many GPUs divide one copy of that model."""
        return int(size) if 0 < (size := self[f"{ENGINES[role]}.fsdp_size"]) < self.world else self.world

    def problems(self) -> Iterator[Finding]:
        run, config = self.run, self.run.config
        for role in run.roles:
            key, size = self._sequence_key(role), self.sequence_size(role)
            follows_the_actor = role != ACTOR and not config.is_set(key)
            if not follows_the_actor and (error := self._sequence_error(role, size)):
                yield problem(
                    f"{key}={size} {error}.", nearest(key, size, partial(self._works, role), run.world), CAUSE
                )
        key = f"{ACTOR}.ulysses_sequence_parallel_size"
        if config.count(key) > 1 and not config[f"{MODEL}.use_remove_padding"]:
            yield problem(
                f"{key}={config[key]} needs packed sequences.", f"Set {MODEL}.use_remove_padding=True.", CAUSE
            )
        for key in (f"{ENGINES[role]}.fsdp_size" for role in run.roles):
            if 0 < (size := config[key]) < run.world and run.world % size:
                fix = nearest(key, size, lambda other: run.world % other == 0, run.world)
                yield problem(f"{key}={size} does not divide {run.gpus_text}.", fix, CAUSE)

    def data_parallel_size(self, role: str) -> int | None:
        return None if self.world % (size := self.sequence_size(role)) else self.world // size

    def sequence_size(self, role: str) -> int:
        return self.run.config.count(self._sequence_key(role))

    @property
    def has_known_memory(self) -> bool:
        return True

    def training(self, role: str, model: Model, tokens: int) -> Training:
        fsdp, section = ENGINES[role], MODELS[role]
        is_on_the_host = self[f"{fsdp}.offload_policy"] and self[f"{role}.strategy"] == "fsdp2"
        whole = HALF if "16" in str(self[f"{fsdp}.model_dtype"]) else SINGLE
        each = 0 if is_on_the_host else whole / self.shard_group(role)
        is_adam = self[f"{role}.optim.optimizer_impl"] == "torch.optim" and "Adam" in self[f"{role}.optim.optimizer"]
        has_adapters = self[f"{section}.lora_adapter_path"] or self[f"{section}.lora.rank"]
        return Training(
            model,
            weight=each,
            gradient=each,
            optimiser=2 * each * is_adam,
            tokens=tokens,
            lora_rank=self[f"{section}.lora_rank"] or int(bool(has_adapters)),
            offloads_weights=bool(self[f"{fsdp}.param_offload"]),
            offloads_optimiser=bool(self[f"{fsdp}.optimizer_offload"]),
            gathered_layers=2 if self[f"{fsdp}.reshard_after_forward"] else model.layers,
            recomputes=bool(self[f"{section}.enable_gradient_checkpointing"]),
            logit=self._logit() if role == ACTOR else 0,
            is_critic=role == "critic",
        )

    def offloads(self) -> list[Changes]:
        trained = self.run.trained
        kinds = [("optimizer_offload",), ("optimizer_offload", "param_offload")]
        kinds += [("offload_policy",)] * all(self[f"{role}.strategy"] == "fsdp2" for role in trained)
        return [{f"{ENGINES[role]}.{kind}": True for kind in each for role in trained} for each in kinds]

    def wider_splits(self) -> list[Changes]:
        return [{f"{ENGINES[role]}.fsdp_size": -1 for role in self.run.trained}]

    def economies(self) -> list[Changes]:
        return [{f"{MODEL}.enable_gradient_checkpointing": True}, {f"{MODEL}.lora_rank": _LORA_RANK}]

    def within_a_node(self) -> Changes:
        return {f"{ENGINES[role]}.fsdp_size": self.run.gpus_per_node for role in self.run.roles}

    @property
    def layout(self) -> FsdpLayout:
        return FsdpLayout(self.run.loaded_contents, self.world)

    def checkpoint_bytes(self, role: str) -> int:
        one_copy = sum(_SAVED_BYTES.get(kind, 0) for kind in self[f"{role}.checkpoint.save_contents"] or ())
        return one_copy * self.world // self.shard_group(role)

    @property
    def needs_merging(self) -> bool:
        return self.run.has_lora or "hf_model" not in self.run.saved_contents

    def obstacle_to_export(self) -> tuple[str, str] | None:
        run = self.run
        if not run.verl.has_known_checkpoints:
            return f"rlboot does not know the checkpoints of verl {run.verl.version}", ""
        if self.needs_merging and not run.verl.has_a_merger:
            return f"verl {run.verl.version} has no verl.model_merger", "Add hf_model to what it saves."
        if self.needs_merging and "model" not in run.saved_contents:
            return f"{ACTOR}.checkpoint.save_contents has no `model`", "Add it."
        if run.has_lora and self[key := f"{ACTOR}.checkpoint.save_lora_only"]:
            return "the checkpoints hold only LoRA's weights", f"Set {key}=False."
        return None

    def on_one_gpu(self) -> Changes:
        settings: dict[str, object] = {}
        for role in self.run.roles:
            settings |= {f"{section}.ulysses_sequence_parallel_size": 1 for section in (role, ENGINES[role])}
            settings[f"{ENGINES[role]}.fsdp_size"] = -1
        return settings

    def unproven(self) -> list[str]:
        return ["sequence parallelism"] * any(self.sequence_size(role) > 1 for role in self.run.roles)

    def _sequence_key(self, role: str) -> str:
        """Of the two keys for sequence parallelism, the one that verl uses."""
        own = f"{role}.ulysses_sequence_parallel_size"
        return own if role != "critic" and self[own] != 1 else f"{ENGINES[role]}.ulysses_sequence_parallel_size"

    def _works(self, role: str, size: int) -> bool:
        return not self._sequence_error(role, size)

    def _sequence_error(self, role: str, size: int) -> str | None:
        if self.world % size:
            return f"does not divide {self.run.gpus_text}"
        return model.why_not_split(size) if size > 1 and (model := self.run.model(role)) else None

    def _logit(self) -> int:
        is_compiled = self[f"{MODEL}.use_remove_padding"] and self[f"{ENGINES[ACTOR]}.use_torch_compile"]
        has_entropy_loss = self[f"{ACTOR}.entropy_coeff"] or self[f"{ACTOR}.calculate_entropy"]
        plain = _LOGIT if is_compiled and not has_entropy_loss else _LOGIT_WITH_PLAIN_ENTROPY
        return 0 if self[f"{MODEL}.use_fused_kernels"] else plain

"""Megatron. All of this is read from the source of verl and Megatron-core, and none has met a real run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from rlboot.specs.findings import Finding, nearest, problem, warning
from rlboot.specs.fitting import Changes
from rlboot.specs.memory import HALF, SINGLE, Training
from rlboot.specs.model import Model
from rltrain.verl.backends.base import CAUSE, Backend
from rltrain.verl.backends.grid import KEYS, OPTIONAL, Error, Grid
from rltrain.verl.config_keys import ACTOR, MODEL, REF
from rltrain.verl.layouts.megatron import DISTRIBUTED, HF_WEIGHTS, MegatronLayout
from rltrain.verl.run import MODELS, VerlRun
from rltrain.verl.source import is_installed

CORE = "megatron.core"
BRIDGES = {False: "megatron.bridge", True: "mbridge"}  # by the value of vanilla_mbridge
_ADAM = 3 * SINGLE  # bytes: its two moments, and the weights in float32
_PRECISION_AWARE_ADAM = 4  # at the least
_LOGIT = 2 * SINGLE  # the logits and their gradient
_RECOMPUTE = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
_MODELS_OWN_SIZES = {"num_attention_heads", "num_query_groups", "num_moe_experts", *KEYS.values()}
_UNEVEN = "For uneven stages, set num_layers_in_first_pipeline_stage or its like in override_transformer_config."


class Megatron(Backend):
    can_be_rehearsed = True  # on FSDP
    memory_caveat = "Megatron's part is arithmetic only, for the average pipeline stage."

    @classmethod
    def trains(cls, run: VerlRun) -> bool:
        return all(
            run.config[f"{role}.strategy"] == "megatron" and f"{role}.megatron" in run.config for role in run.trained
        )

    def defaults(self) -> Iterator[tuple[str, object, str]]:
        if not is_installed(BRIDGES[False]) and is_installed(BRIDGES[True]):
            for key in (f"{role}.megatron.vanilla_mbridge" for role in self.run.trained):
                if key in self.run.config:
                    yield key, True, "since the image has mbridge, and not Megatron-Bridge"

    def problems(self) -> Iterator[Finding]:
        run, first = self.run, self._first_role
        if self._get(ACTOR, "use_mbridge") is False and run.verl.has_megatron_manifest:
            yield problem(f"{ACTOR}.megatron.use_mbridge=False is no longer supported by verl.", "Remove it.")
        for role in run.roles:
            if role == ACTOR or (self._grids[role], run.model(role)) != (self._grids[ACTOR], run.model(ACTOR)):
                yield from self._problems_of(role)
        if other := self._differing_role:
            sizes = (name for name in KEYS if self._size(other, name) != self._size(first, name))
            same = " ".join(f"{other}.megatron.{KEYS[name]}={self._size(first, name) or 'null'}" for name in sizes)
            message = (
                f"{other} and {first} have different parallel sizes, but Megatron makes its groups once, for {first}."
            )
            yield warning(message, f"Give both the same sizes, as with {same}.")

    def data_parallel_size(self, role: str) -> int | None:
        replica = self._grids[role].replica
        return self.world // replica if self._has_one_grid and not self.world % replica else None

    def sequence_size(self, role: str) -> int | None:
        return self._grids[ACTOR].context if self._has_one_grid else None

    def batch_unit(self) -> tuple[int, str]:
        if self.world % (replica := self._grids[ACTOR].replica):
            return super().batch_unit()
        unit = self.world // replica * self.run.config.count(micro := f"{ACTOR}.ppo_micro_batch_size_per_gpu")
        return unit, f"{unit}, Megatron's replicas x {micro}"

    def micro_batches_at_once(self, role: str) -> int:
        grid = self._grids[role]
        is_interleaved = (grid.virtual or 1) > 1 and "microbatch_group_size_per_vp_stage" not in self._overrides(role)
        return grid.pipeline if is_interleaved else 1

    @property
    def has_known_memory(self) -> bool:
        is_other_format = any(key.startswith(("fp8", "fp4")) for key in self._overrides(ACTOR))
        return bool(self.data_parallel_size(ACTOR)) and not (is_other_format or self._uses_its_own_fsdp)

    def training(self, role: str, model: Model, tokens: int) -> Training:
        grid, ddp = self._grids[role], self._get(role, "override_ddp_config") or {}
        share = grid.share_of(model)
        may_halve_gradients = self._is_precision_aware(role) or "grad_reduce_in_fp32" in ddp
        optimisers_share = 1 / self.world if self._get(role, "use_distributed_optimizer") else share
        return Training(
            model,
            weight=HALF * share,
            gradient=(HALF if may_halve_gradients else SINGLE) * share,
            optimiser=self._optimiser_bytes(role) * optimisers_share,
            tokens=tokens,
            lora_rank=self[f"{MODELS[role]}.lora.rank"] or 0,
            offloads_weights=bool(self._get(role, "param_offload")),
            offloads_optimiser=bool(self._get(role, "optimizer_offload")),
            gathered_layers=0,
            scatters_gradients=False,
            tensor=grid.tensor,
            recomputes=self._get(role, "override_transformer_config.recompute_granularity") == "full",
            logit=_LOGIT * (role == ACTOR and not self[f"{MODEL}.use_fused_kernels"]),
            is_critic=role == "critic",
        )

    def frozen_bytes(self) -> float:
        if REF not in self.run.roles or self._get(REF, "param_offload") or not (model := self.run.model(REF)):
            return 0
        return HALF * (model.parameters or 0) * self._grids[REF].share_of(model)

    def offloads(self) -> list[Changes]:
        optimisers = {f"{role}.megatron.optimizer_offload": True for role in self.run.trained}
        return [optimisers, optimisers | {f"{role}.megatron.param_offload": True for role in self.run.trained}]

    def wider_splits(self) -> Iterator[Changes]:
        for name in ("expert", "tensor", "pipeline"):
            most = self.run.gpus_per_node if name == "tensor" else self.world
            for size in range((self._size(ACTOR, name) or 1) + 1, most + 1):
                if all(self._works(role, name, size) for role in self.run.trained):
                    roles = (role for role in self.run.roles if not self._follows_the_actor(role, KEYS[name]))
                    yield {f"{role}.megatron.{KEYS[name]}": size for role in roles}

    def economies(self) -> list[Changes]:
        section = "megatron.override_transformer_config"
        return [{f"{role}.{section}.{key}": value for role in self.run.trained for key, value in _RECOMPUTE.items()}]

    @property
    def layout(self) -> MegatronLayout | None:
        if not self.run.verl.has_megatron_manifest or self._uses_its_own_fsdp:
            return None
        folders = []
        for role, (name, kinds) in zip(self.run.trained, self.run.loaded_contents.items(), strict=True):
            has_adapters, is_distributed = self[f"{MODELS[role]}.lora.rank"], self._get(role, "use_dist_checkpointing")
            if "model" in kinds or "hf_model" in kinds:
                loads_shards = has_adapters or (is_distributed and "model" in kinds)
                folders.append(f"{name}/{DISTRIBUTED['model'] if loads_shards else HF_WEIGHTS}")
            folders += [f"{name}/{DISTRIBUTED[kind]}" for kind in ("optimizer", "extra") if kind in kinds]
        return MegatronLayout(folders)

    def checkpoint_bytes(self, role: str) -> int:
        kinds = self[f"{role}.checkpoint.save_contents"] or ()
        return HALF * ("model" in kinds or "hf_model" in kinds) + _ADAM * ("optimizer" in kinds)

    def obstacle_to_export(self) -> tuple[str, str] | None:
        """verl's merger is no way out: it needs a GPU, and a config.json that is saved only beside the whole model."""
        kinds = self.run.saved_contents
        if not self.layout:
            whose = "use_megatron_fsdp" if self._uses_its_own_fsdp else f"verl {self.run.verl.version} with Megatron"
            reason = f"rlboot does not know the checkpoints of {whose}, so it neither verifies nor copies them"
            return reason, "Take the model from the last checkpoint."
        if self[f"{MODEL}.lora.rank"]:
            return "with LoRA, Megatron saves only the adapter", f"It is in a checkpoint's actor/{HF_WEIGHTS}adapter."
        if "hf_model" not in kinds and ("model" not in kinds or self._get(ACTOR, "use_dist_checkpointing")):
            return "the checkpoints hold no Hugging Face model", f"Add hf_model to {ACTOR}.checkpoint.save_contents."
        return None

    def on_one_gpu(self) -> Changes:
        return {f"{role}.megatron.{KEYS[name]}": getattr(Grid(), name) for role in self.run.roles for name in KEYS}

    def unproven(self) -> list[str]:
        return ["Megatron" if is_installed(CORE) else "Megatron (which this image lacks)"]

    @cached_property
    def _grids(self) -> dict[str, Grid]:
        return {role: Grid(**{n: size for n in KEYS if (size := self._size(role, n))}) for role in self.run.roles}

    @property
    def _first_role(self) -> str:
        """The roles share their processes, and verl starts them in this order."""
        return next(role for role in ("critic", REF, ACTOR) if role in self._grids)

    @property
    def _differing_role(self) -> str | None:
        same = {
            role: replace(grid, expert_tensor=grid.expert_tensor or grid.tensor) for role, grid in self._grids.items()
        }
        return next((role for role in same if same[role] != same[self._first_role]), None)

    @property
    def _has_one_grid(self) -> bool:
        return not (self._differing_role or self._get(ACTOR, "dynamic_context_parallel"))

    @property
    def _uses_its_own_fsdp(self) -> bool:
        return any(self._get(role, "use_megatron_fsdp") for role in self.run.trained)

    def _is_precision_aware(self, role: str) -> bool:
        sections = (f"{role}.optim", f"{role}.optim.override_optimizer_config")
        return any(self[f"{section}.use_precision_aware_optimizer"] for section in sections)

    def _optimiser_bytes(self, role: str) -> float:
        """What the GPUs together keep for each parameter, at the least."""
        own = self[f"{role}.optim.override_optimizer_config"] or {}
        on_the_host: float = own.get("optimizer_offload_fraction", 1) if own.get("optimizer_cpu_offload") else 0
        if self[f"{role}.optim.optimizer"] != "adam":
            return 0
        return (_PRECISION_AWARE_ADAM if self._is_precision_aware(role) else _ADAM) * (1 - on_the_host)

    def _get(self, role: str, key: str) -> Any:
        own, actors = f"{role}.megatron.{key}", f"{ACTOR}.megatron.{key}"
        return self[actors if actors in self.changes and self._follows_the_actor(role, key) else own]

    def _follows_the_actor(self, role: str, key: str) -> bool:
        return role != ACTOR and self.run.config.follows_another(f"{role}.megatron.{key}")

    def _overrides(self, role: str) -> dict[str, Any]:
        written = self._get(role, "override_transformer_config") or {}
        return {key: value for key, value in written.items() if value is not None}

    def _size(self, role: str, name: str) -> int | None:
        size = self._get(role, KEYS[name])
        if (type(size) is int and size > 0) or (size is None and name in OPTIONAL):
            return size
        return self.run.config.count(f"{role}.megatron.{KEYS[name]}")

    def _problems_of(self, role: str) -> Iterator[Finding]:
        grid, overrides = self._grids[role], self._overrides(role)
        is_used = grid == self._grids[self._first_role]
        is_validated = role == ACTOR and not self[f"{ACTOR}.use_dynamic_bsz"] and self.world % grid.replica > 0
        for error in grid.errors_on(self.world, self.run.gpus_text):
            yield self._finding(role, error, is_used or is_validated)
        if not (model := self.run.model(role)):
            return
        is_certain = is_used and model.is_well_known and _MODELS_OWN_SIZES.isdisjoint(overrides)
        yield from (self._finding(role, error, is_certain) for error in grid.errors_for(model, overrides))
        if model.experts > 1 and grid.tensor > 1 and role != REF and not self._get(role, "sequence_parallel"):
            message = f"Megatron trains experts with {KEYS['tensor']}={grid.tensor} only on split sequences."
            yield warning(message, f"Set {role}.megatron.sequence_parallel=True.")

    def _works(self, role: str, name: str, size: int) -> bool:
        grid, model = replace(self._grids[role], **{name: size}), self.run.model(role)
        return not (
            any(grid.errors_on(self.world, "")) or (model and any(grid.errors_for(model, self._overrides(role))))
        )

    def _finding(self, role: str, error: Error, is_certain: bool) -> Finding:
        name, text = error
        key, size = f"{role}.megatron.{KEYS[name]}", self._size(role, name) or 1
        fix = nearest(key, size, partial(self._works, role, name), self.world)
        fix = fix or (
            f"Set {key}=null." if name == "virtual" else "Change one of Megatron's sizes, or the number of GPUs."
        )
        return problem(
            f"{key}={size} {text}.", f"{fix} {_UNEVEN}" if name == "pipeline" else fix, CAUSE, is_certain=is_certain
        )

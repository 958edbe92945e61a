"""A verl run's use of GPU memory, with its settings as they are or with some of them changed."""

from dataclasses import dataclass
from typing import Any

from rlboot.specs.fitting import Changes
from rlboot.specs.memory import HALF, SAVES_MEMORY, SINGLE, Engine, Training, Usage
from rltrain.verl.config_keys import ACTOR, MODEL, ROLLOUT
from rltrain.verl.run import ENGINES, MODELS, VerlRun

TENSOR, SHARE = f"{ROLLOUT}.tensor_model_parallel_size", f"{ROLLOUT}.gpu_memory_utilization"
CONTEXT = f"{ROLLOUT}.max_model_len"
# The token budgets of each model's update, and of the actor's pass without gradients.
BUDGETS = {ACTOR: f"{ACTOR}.ppo_max_token_len_per_gpu", "critic": "critic.ppo_infer_max_token_len_per_gpu"}
SCORING_BUDGET = f"{ROLLOUT}.log_prob_max_token_len_per_gpu"
MICRO, SCORING_MICRO = f"{ACTOR}.ppo_micro_batch_size_per_gpu", f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu"
_LOGIT = 6  # bytes: the logits in bfloat16, their gradient, and one working copy
_LOGIT_WITH_PLAIN_ENTROPY = 14  # with a softmax and a product in float32


def usage(run: VerlRun, changes: Changes) -> Usage:
    return _Estimate(run, changes).usage()


def longest_sequence(run: VerlRun) -> int:
    return run.config.count("data.max_prompt_length") + run.config.count(f"{ROLLOUT}.response_length")


def tensor_sizes(run: VerlRun) -> list[int]:
    gpus = run.config.count(f"{run.rollout_pool}.n_gpus_per_node") if run.rollout_pool else run.gpus_per_node
    model, replicas = run.model(ACTOR), run.config[f"{ROLLOUT}.data_parallel_size"]
    return model.tensor_sizes(gpus) if model and replicas == 1 else []


def offloads(run: VerlRun) -> list[Changes]:
    """From the least that can be moved to the host's memory, to the most."""
    kinds = [("optimizer_offload",), ("optimizer_offload", "param_offload")]
    kinds += [("offload_policy",)] * all(run.config[f"{role}.strategy"] == "fsdp2" for role in run.trained)
    return [{f"{ENGINES[role]}.{kind}": True for kind in each for role in run.trained} for each in kinds]


@dataclass(frozen=True)
class _Estimate:
    run: VerlRun
    changes: Changes

    def __getitem__(self, key: str) -> Any:
        return self.changes[key] if key in self.changes else self.run.config[key]

    def usage(self) -> Usage:
        run = self.run
        names = {ACTOR: "update", "critic": "update critic"}
        trainings = {names[role]: self._training(role) for role in run.trained if run.is_fsdp and run.trains}
        return Usage(
            run.cluster.gpu_bytes,
            self._engine(),
            {name: training for name, training in trainings.items() if training},
            shares_gpus=not run.rollout_pool,
            sleeps=bool(self[f"{ROLLOUT}.free_cache_engine"]),
            scoring_tokens=self._tokens(f"{ROLLOUT}.log_prob_use_dynamic_bsz", self._scoring_budget(), SCORING_MICRO),
        )

    def _engine(self) -> Engine | None:
        model, name = self.run.model(ACTOR), self[f"{ROLLOUT}.name"]
        if not (model and model.parameters and name in ("vllm", "sglang")):
            return None
        options = " ".join(self[f"{ROLLOUT}.engine_kwargs.{name}"] or ())
        is_quantized = self[f"{ROLLOUT}.quantization"] or self[f"{ROLLOUT}.qat.enable"] or model.is_quantized
        if is_quantized or SAVES_MEMORY.search(options) or "utilization" in options or "model_len" in options:
            return None
        return Engine(
            model,
            allowance=float(self[SHARE]) * self.run.cluster.gpu_bytes,
            tensor=self[TENSOR],
            context=(self[CONTEXT] or model.context or 0) if name == "vllm" else 0,
            batch_tokens=self[f"{ROLLOUT}.max_num_batched_tokens"] or 0,
            sequences=self[f"{ROLLOUT}.max_num_seqs"] or 0,
            stages=self[f"{ROLLOUT}.data_parallel_size"] if model.experts > 1 else 1,
        )

    def _training(self, role: str) -> Training | None:
        fsdp, section, model = ENGINES[role], MODELS[role], self.run.model(role)
        if not (model and model.parameters) or model.is_quantized:
            return None
        world = self["trainer.nnodes"] * self.run.gpus_per_node if "trainer.nnodes" in self.changes else self.run.world
        shards = size if 0 < (size := self[f"{fsdp}.fsdp_size"]) < world else world
        is_on_the_host = self[f"{fsdp}.offload_policy"] and self[f"{role}.strategy"] == "fsdp2"
        each = 0 if is_on_the_host else (HALF if "16" in str(self[f"{fsdp}.model_dtype"]) else SINGLE) / shards
        is_adam = self[f"{role}.optim.optimizer_impl"] == "torch.optim" and "Adam" in self[f"{role}.optim.optimizer"]
        has_adapters = self[f"{section}.lora_adapter_path"] or self[f"{section}.lora.rank"]
        return Training(
            model,
            weight=each,
            gradient=each,
            optimiser=2 * each * is_adam,
            tokens=self._tokens(f"{ACTOR}.use_dynamic_bsz", self[BUDGETS[role]], MICRO if role == ACTOR else None),
            lora_rank=self[f"{section}.lora_rank"] or int(bool(has_adapters)),
            offloads_weights=bool(self[f"{fsdp}.param_offload"]),
            offloads_optimiser=bool(self[f"{fsdp}.optimizer_offload"]),
            gathered_layers=2 if self[f"{fsdp}.reshard_after_forward"] else model.layers,
            recomputes=bool(self[f"{section}.enable_gradient_checkpointing"]),
            logit=self._logit() if role == ACTOR else 0,
            is_critic=role == "critic",
        )

    def _logit(self) -> int:
        is_compiled = self[f"{MODEL}.use_remove_padding"] and self[f"{ENGINES[ACTOR]}.use_torch_compile"]
        has_entropy_loss = self[f"{ACTOR}.entropy_coeff"] or self[f"{ACTOR}.calculate_entropy"]
        plain = _LOGIT if is_compiled and not has_entropy_loss else _LOGIT_WITH_PLAIN_ENTROPY
        return 0 if self[f"{MODEL}.use_fused_kernels"] else plain

    def _scoring_budget(self) -> Any:
        follows_the_actor = SCORING_BUDGET not in self.changes and not self.run.config.is_set(SCORING_BUDGET)
        return self[BUDGETS[ACTOR] if follows_the_actor else SCORING_BUDGET]

    def _tokens(self, is_dynamic: str, budget: int | None, sequences: str | None) -> int:
        """In one micro batch. Where that is a number of sequences, they are taken to have half the most tokens."""
        if self[is_dynamic] or not sequences:  # the critic always splits by tokens
            return budget or 0
        longest = longest_sequence(self.run)
        return int(max(longest, (self[sequences] or 1) * longest // 2) // self.run.sequence_size(ACTOR))

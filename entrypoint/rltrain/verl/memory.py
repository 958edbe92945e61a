"""A verl run's use of GPU memory, with its settings as they are or with some of them changed."""

from dataclasses import dataclass
from typing import Any

from rlboot.specs.fitting import Changes
from rlboot.specs.memory import SAVES_MEMORY, Engine, Training, Usage
from rltrain.verl import backends
from rltrain.verl.backends.base import Backend
from rltrain.verl.config_keys import ACTOR, ROLLOUT
from rltrain.verl.run import VerlRun

TENSOR, SHARE = f"{ROLLOUT}.tensor_model_parallel_size", f"{ROLLOUT}.gpu_memory_utilization"
CONTEXT = f"{ROLLOUT}.max_model_len"
# The token budgets of each model's update, and of the actor's pass without gradients.
BUDGETS = {ACTOR: f"{ACTOR}.ppo_max_token_len_per_gpu", "critic": "critic.ppo_infer_max_token_len_per_gpu"}
SCORING_BUDGET = f"{ROLLOUT}.log_prob_max_token_len_per_gpu"
MICRO, SCORING_MICRO = f"{ACTOR}.ppo_micro_batch_size_per_gpu", f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu"


def usage(run: VerlRun, changes: Changes) -> Usage:
    return _Estimate(run, backends.of(run, changes)).usage()


def longest_sequence(run: VerlRun) -> int:
    return run.config.count("data.max_prompt_length") + run.config.count(f"{ROLLOUT}.response_length")


def tensor_sizes(run: VerlRun) -> list[int]:
    gpus = run.config.count(f"{run.rollout_pool}.n_gpus_per_node") if run.rollout_pool else run.gpus_per_node
    model, replicas = run.model(ACTOR), run.config[f"{ROLLOUT}.data_parallel_size"]
    return model.tensor_sizes(gpus) if model and replicas == 1 else []


@dataclass(frozen=True)
class _Estimate:
    run: VerlRun
    backend: Backend  # with the changes

    def __getitem__(self, key: str) -> Any:
        return self.backend[key]

    def usage(self) -> Usage:
        run = self.run
        names = {ACTOR: "update", "critic": "update critic"}
        is_counted = run.trains and self.backend.has_known_memory
        trainings = {names[role]: self._training(role) for role in run.trained if is_counted}
        return Usage(
            run.cluster.gpu_bytes,
            self._engine(),
            {name: training for name, training in trainings.items() if training},
            shares_gpus=not run.rollout_pool,
            sleeps=bool(self[f"{ROLLOUT}.free_cache_engine"]),
            frozen=self.backend.frozen_bytes() if is_counted and trainings[names[ACTOR]] else 0,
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
        if not ((model := self.run.model(role)) and model.parameters) or model.is_quantized:
            return None
        tokens = self._tokens(f"{ACTOR}.use_dynamic_bsz", self[BUDGETS[role]], MICRO if role == ACTOR else None)
        return self.backend.training(role, model, tokens)

    def _scoring_budget(self) -> Any:
        follows_the_actor = SCORING_BUDGET not in self.backend.changes and not self.run.config.is_set(SCORING_BUDGET)
        return self[BUDGETS[ACTOR] if follows_the_actor else SCORING_BUDGET]

    def _tokens(self, is_dynamic: str, budget: int | None, sequences: str | None) -> int:
        """In one micro batch. Where that is a number of sequences, they are taken to have half the most tokens."""
        if self[is_dynamic] or not sequences:  # the critic always splits by tokens
            return budget or 0
        longest = longest_sequence(self.run)
        return int(max(longest, (self[sequences] or 1) * longest // 2) // (self.backend.sequence_size(ACTOR) or 1))

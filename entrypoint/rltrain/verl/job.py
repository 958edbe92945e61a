"""A launch, and the quantities that verl derives from its settings."""

import re
from dataclasses import dataclass
from pathlib import Path

from rlboot.util.wording import count
from rltrain.verl import models
from rltrain.verl.config import Config
from rltrain.verl.place import Place
from rltrain.verl.source import Verl
from rltrain.verl.spelling import ACTOR, FOLDER, MODEL, REF, ROLLOUT

# Where each role keeps the settings of its engine, and of its model.
ENGINES = {ACTOR: f"{ACTOR}.fsdp_config", REF: f"{REF}.fsdp_config", "critic": "critic.fsdp"}
MODELS = {ACTOR: MODEL, REF: MODEL, "critic": "critic.model"}


@dataclass(frozen=True)
class Job:
    config: Config
    verl: Verl
    place: Place
    shape: tuple[int, int] | None = None  # nodes and GPUs on each, in place of those in the settings

    @property
    def nodes(self) -> int:
        return self.shape[0] if self.shape else self.config.count("trainer.nnodes")

    @property
    def gpus_per_node(self) -> int:
        return self.shape[1] if self.shape else self.config.count("trainer.n_gpus_per_node")

    @property
    def world(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def gpus_in_words(self) -> str:
        return f"{count(self.world, 'GPU')} ({self.nodes} x {self.gpus_per_node})"

    @property
    def gpus_in_other_pools(self) -> int:
        config = self.config
        pools = {
            "reward.reward_model": config["reward.reward_model.enable_resource_pool"],
            "distillation": config["distillation.enabled"],
            ROLLOUT: config["trainer.v1.trainer_mode"] == "separate_async",
        }
        return sum(config[f"{pool}.nnodes"] * config[f"{pool}.n_gpus_per_node"] for pool, used in pools.items() if used)

    @property
    def has_critic(self) -> bool:
        enabled = self.config["critic.enable"]
        return bool(self.config["algorithm.adv_estimator"] == "gae" if enabled is None else enabled)

    @property
    def needs_reference(self) -> bool:
        return bool(self.config["algorithm.use_kl_in_reward"] or self.config[f"{ACTOR}.use_kl_loss"])

    @property
    def has_lora(self) -> bool:
        return any(self.config[f"{MODEL}.{key}"] for key in ("lora_rank", "lora.rank", "lora_adapter_path"))

    @property
    def trained(self) -> list[str]:
        return [ACTOR, *["critic"] * self.has_critic]

    @property
    def roles(self) -> list[str]:
        """With LoRA, the actor serves as its own reference."""
        return [*self.trained, *[REF] * (self.needs_reference and not self.has_lora)]

    @property
    def is_fsdp(self) -> bool:
        return all(self.config[f"{role}.strategy"] in ("fsdp", "fsdp2") for role in self.trained)

    @property
    def is_default_trainer(self) -> bool:
        """The one whose source the rules about a training step come from."""
        return bool(self.config["trainer.use_v1"] and self.config["trainer.v1.trainer_mode"] == "sync")

    @property
    def trains(self) -> bool:
        return not (self.config["trainer.val_only"] and self.config["trainer.val_before_train"])

    @property
    def saves(self) -> bool:
        return self.trains and self.config["trainer.save_freq"] > 0

    @property
    def uses_wandb(self) -> bool:
        loggers = self.config["trainer.logger"]
        return "wandb" in (loggers if isinstance(loggers, list) else [loggers])

    @property
    def checkpoints(self) -> Path | None:
        """None if it depends on the time, or on what only Hydra's own run knows."""
        names = (FOLDER, "trainer.project_name", "trainer.experiment_name")
        written = [str(self.config.written(key)) for key in names]
        is_unknown = "${" in written[0] and re.search(r"\$\{(now|hydra):", "".join(written))
        return None if is_unknown else self.place.path(self.config[FOLDER])

    def sequence_key(self, role: str) -> str:
        """Of the two keys for sequence parallelism, the one that counts."""
        own = f"{role}.ulysses_sequence_parallel_size"
        return own if role != "critic" and self.config[own] != 1 else f"{ENGINES[role]}.ulysses_sequence_parallel_size"

    def sequence_size(self, role: str) -> int:
        return self.config.count(self.sequence_key(role))

    def model(self, role: str) -> models.Model | None:
        """None if its config.json is not at hand."""
        section = MODELS[role]
        named = self.config[f"{section}.hf_config_path"] or self.config[f"{section}.path"]
        return models.find(str(named), self.config[f"{section}.override_config"] or {}, self.place)

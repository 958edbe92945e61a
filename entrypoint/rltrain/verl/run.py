"""One run of verl's trainer, and the quantities that verl derives from its settings."""

import re
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.model import Model
from rlboot.util.wording import count
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.config import Config
from rltrain.verl.config_keys import ACTOR, CHECKPOINT_DIR_KEY, MODEL, REF, ROLLOUT
from rltrain.verl.mains import Main
from rltrain.verl.source import SUPPORTED_VERSION, Verl

# Each role's config section for its model.
MODELS = {ACTOR: MODEL, REF: MODEL, "critic": "critic.model"}


@dataclass(frozen=True)
class VerlRun:
    config: Config
    verl: Verl
    cluster: ClusterView
    shape: tuple[int, int] | None = None  # nodes and GPUs on each, in place of those in the settings
    main: Main | None = None  # if this process is a Hydra main's, and has imported verl and its plug-ins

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
    def gpus_text(self) -> str:
        return f"{count(self.world, 'GPU')} ({self.nodes} x {self.gpus_per_node})"

    @property
    def is_experimental(self) -> bool:
        """Whether this is the one-step-off trainer or the fully asynchronous one. Only their YAML has this section."""
        return "rollout.nnodes" in self.config and not any(each.adds == "rollout" for each in self.config.parsed)

    @property
    def is_fully_async(self) -> bool:
        """That trainer takes prompts one by one, and has no train batch."""
        return self.is_experimental and "async_training" in self.config

    @property
    def rollout_pool(self) -> str | None:
        """The section that sizes the rollout, if that has GPUs of its own."""
        if self.is_experimental:
            return "rollout"
        return ROLLOUT if self.config["trainer.v1.trainer_mode"] == "separate_async" else None

    @property
    def gpus_in_other_pools(self) -> int:
        config = self.config
        pools = {
            "reward.reward_model": config["reward.reward_model.enable_resource_pool"],
            "distillation": config["distillation.enabled"],
            self.rollout_pool: self.rollout_pool,
        }
        return sum(config[f"{pool}.nnodes"] * config[f"{pool}.n_gpus_per_node"] for pool, used in pools.items() if used)

    @property
    def may_have_unknown_pools(self) -> bool:
        """Whether a fork or a main has a setting of its own for nodes or GPUs."""
        is_a_fork = self.verl.version != SUPPORTED_VERSION
        keys = self.config.keys() if is_a_fork else self.config.unknown_keys()
        sizes = (key for key in keys if re.search(r"(nnodes|num_nodes|n(um)?_gpus)$", key) and key != "trainer.nnodes")
        return any(self.config.written(key) for key in sizes if key != f"{self.rollout_pool}.nnodes")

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
    def is_v1(self) -> bool:
        """Whether the training loop is verl's current one, and neither its legacy one nor a main's own."""
        has_own_loop = self.is_experimental or (self.main and self.main.has_own_loop)
        return bool(self.config["trainer.use_v1"]) and not has_own_loop

    @property
    def is_default_trainer(self) -> bool:
        """The rules about a training step come from this trainer's source."""
        return self.is_v1 and self.config["trainer.v1.trainer_mode"] == "sync"

    @property
    def trains(self) -> bool:
        return not (self.config["trainer.val_only"] and self.config["trainer.val_before_train"])

    @property
    def saves(self) -> bool:
        return self.trains and self.config["trainer.save_freq"] > 0

    @property
    def saved_contents(self) -> list[str]:
        """The actor's."""
        named = (self.config[f"{ACTOR}.checkpoint.{key}"] for key in ("save_contents", "contents"))  # up to 0.4.0
        return next((contents for contents in named if contents is not None), ["model"])

    @property
    def loaded_contents(self) -> dict[str, list[str]]:
        """For each role's folder in a checkpoint, what a resume takes from it."""
        asked = {role.rpartition(".")[2]: self.config[f"{role}.checkpoint.load_contents"] for role in self.trained}
        return {role: ["model", "optimizer", "extra"] if kinds is None else kinds for role, kinds in asked.items()}

    @property
    def uses_wandb(self) -> bool:
        loggers = self.config["trainer.logger"]
        return "wandb" in (loggers if isinstance(loggers, list) else [loggers])

    @property
    def checkpoints(self) -> Path | None:
        """The checkpoint folder. None if it has ${now:…} or ${hydra:…}, or if a main sets it itself."""
        names = (CHECKPOINT_DIR_KEY, "trainer.project_name", "trainer.experiment_name")
        written = [str(self.config.written(key)) for key in names]
        is_unknown = "${" in written[0] and re.search(r"\$\{(now|hydra):", "".join(written))
        is_moved = self.main and self.main.assigns_a_key_in(f"{CHECKPOINT_DIR_KEY} {written[0]}")
        return None if is_unknown or is_moved else self.cluster.path(self.config[CHECKPOINT_DIR_KEY])

    def model(self, role: str) -> Model | None:
        """None if its config.json is not available."""
        section = MODELS[role]
        named = self.config[f"{section}.hf_config_path"] or self.config[f"{section}.path"]
        return self.cluster.model(str(named), self.config[f"{section}.override_config"] or {})

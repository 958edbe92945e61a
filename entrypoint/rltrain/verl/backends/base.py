"""What rltrain asks of a back end, and the answers for one that it knows nothing of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rlboot.specs.findings import Finding
from rlboot.specs.fitting import Changes
from rlboot.specs.memory import Training
from rlboot.specs.model import Model
from rltrain.verl.config_keys import ACTOR
from rltrain.verl.layouts.base import Layout
from rltrain.verl.run import VerlRun

CAUSE = "batch-arithmetic"
FSDP_STRATEGIES = ("fsdp", "fsdp2")


def saves_later(settings: Any) -> bool:
    """Whether files are still being written when a save returns. It takes settings as verl's controller has them."""
    roles = (settings.actor_rollout_ref.actor, settings.get("critic") or {})
    return roles[0].strategy not in FSDP_STRATEGIES and any(
        (role.get("checkpoint") or {}).get("async_save") for role in roles
    )


@dataclass(frozen=True)
class Backend:
    run: VerlRun
    changes: Changes = field(default_factory=dict)  # settings to assume in place of the run's own

    uses_transformers: ClassVar[bool] = False  # whether it trains transformers' own models
    can_be_rehearsed: ClassVar[bool] = False
    memory_caveat: ClassVar[str] = ""  # said below the table of GPU memory

    @classmethod
    def trains(cls, run: VerlRun) -> bool:
        return True

    def __getitem__(self, key: str) -> Any:
        return self.changes[key] if key in self.changes else self.run.config[key]

    def __str__(self) -> str:
        return f"{ACTOR}.strategy={self[f'{ACTOR}.strategy']}"

    @property
    def world(self) -> int:
        return int(
            self["trainer.nnodes"] * self.run.gpus_per_node if "trainer.nnodes" in self.changes else self.run.world
        )

    def defaults(self) -> Iterable[tuple[str, object, str]]:
        """Each is a key, its value if the user has set none, and the reason."""
        return ()

    # How it divides the work

    def problems(self) -> Iterable[Finding]:
        """With its parallel sizes."""
        return ()

    def data_parallel_size(self, role: str) -> int | None:
        """None if that is not known."""
        return None

    def sequence_size(self, role: str) -> int | None:
        """How many GPUs pool their token budgets, if that is known."""
        return None

    def batch_unit(self) -> tuple[int, str]:
        """What verl's validator divides a step's samples by, unless they are split by tokens, and its description."""
        return self.run.world, self.run.gpus_text

    def micro_batches_at_once(self, role: str) -> int:
        """The number of a rank's micro batches must be a multiple of this."""
        return 1

    # GPU memory

    @property
    def has_known_memory(self) -> bool:
        return False

    def training(self, role: str, model: Model, tokens: int) -> Training | None:
        """With that many tokens in a micro batch."""
        return None

    def frozen_bytes(self) -> float:
        """Of a reference model that stays on each GPU."""
        return 0

    def offloads(self) -> list[Changes]:
        """From the least that can be moved to the host's memory, to the most."""
        return []

    def wider_splits(self) -> Iterable[Changes]:
        """Ways to divide a model among more of the same GPUs, the mildest first."""
        return ()

    def economies(self) -> Iterable[Changes]:
        """Other settings that save memory."""
        return ()

    def within_a_node(self) -> Changes:
        """What keeps the gathering of weights within a node, at a cost in memory."""
        return {}

    # Checkpoints

    @property
    def layout(self) -> Layout | None:
        """None if rlboot does not know its files, and so leaves them alone."""
        return None

    def checkpoint_bytes(self, role: str) -> int:
        """For each parameter of the model, on all the nodes together."""
        return 0

    @property
    def needs_merging(self) -> bool:
        """Whether an export must make the Hugging Face model from the shards."""
        return False

    def obstacle_to_export(self) -> tuple[str, str] | None:
        """A reason and its fix."""
        reason = f"rlboot does not know the checkpoints of {self}, so it neither verifies nor merges them"
        return reason, "Run `python -m verl.model_merger merge` on the last checkpoint."

    # Rehearsals

    def on_one_gpu(self) -> Changes:
        return {}

    def unproven(self) -> list[str]:
        """What this job uses of it, and a rehearsal does not."""
        return []

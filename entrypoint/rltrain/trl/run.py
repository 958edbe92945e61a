"""One run of TRL's trainer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rlboot.specs.gpus import MEMORY
from rlboot.specs.model import Model
from rltrain import models
from rltrain.trl.flags import Flags


@dataclass(frozen=True)
class TrlRun:
    flags: Flags
    ranks: int  # the trainer's, without the server's GPUs
    env: Mapping[str, str]
    ranks_here: int = 0

    @property
    def gpu_bytes(self) -> int:
        """0 if that is not known."""
        return int(self.env.get(MEMORY, 0))

    @cached_property
    def model(self) -> Model | None:
        name = self.flags.text("model_name_or_path")
        return models.find(name, Path(name), {}, may_download="RLBOOT_CHECK" not in self.env)

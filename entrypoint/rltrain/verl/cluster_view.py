"""The cluster that the trainer will run on: a real one, or one that `rlbake check` simulates."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rlboot.specs import check, events, folders
from rlboot.specs.gpus import MEMORY, PRINT_MEBIBYTES, largest_memory
from rlboot.specs.model import Model
from rlboot.specs.settings import Settings
from rltrain import models
from rltrain.verl.nodes import Nodes


@dataclass(frozen=True)
class ClusterView:
    gpus: tuple[int, ...]  # on each node that has any
    env: Mapping[str, str]
    gpu_memory: int = 0  # bytes on each simulated GPU, if that is known
    nodes: Nodes | None = None

    @classmethod
    def simulated(cls, env: Mapping[str, str]) -> "ClusterView":
        gpus = (int(env["RLBOOT_GPUS_PER_NODE"]),) * int(env["RLBOOT_GPU_NODES"])
        return cls(gpus, env, int(env[MEMORY]))

    @classmethod
    def real(cls, nodes: Nodes, env: Mapping[str, str]) -> "ClusterView":
        return cls(tuple(node.gpus for node in nodes.with_gpus), env, nodes=nodes)

    @cached_property
    def gpu_bytes(self) -> int:
        """The largest GPU's memory, or 0 if that is not known."""
        if not self.nodes or self.is_rehearsal:
            return self.gpu_memory
        return largest_memory("\n".join(self.nodes.each(subprocess.getoutput, PRINT_MEBIBYTES).values()))

    @property
    def settings(self) -> Settings:
        return Settings.read(self.env)

    @property
    def scratch(self) -> Path:
        """A folder on this node that lasts as long as the attempt."""
        return Path(self.env[events.VARIABLE]).parent

    @property
    def skip(self) -> frozenset[str]:
        return self.settings.skip

    @property
    def is_rehearsal(self) -> bool:
        return self.settings.rehearse and self.nodes is not None

    @property
    def supplier(self) -> str | None:
        """Under `check`: what may bring a file or a package that is missing now, such as "RLBOOT_SETUP"."""
        return self.env.get(check.SUPPLIER) or None

    @property
    def is_borrowed(self) -> bool:
        """Whether someone else started this Ray cluster. Its nodes then run no rlboot of this job's."""
        return self.env.get("RLBOOT_PLATFORM") == "ray"

    @property
    def checkpoints(self) -> str:
        """The folder that the platform keeps."""
        return self.env.get("CHECKPOINTS", "").strip().rstrip("/") or str(folders.CHECKPOINTS)

    def path(self, named: str) -> Path:
        """The path as the trainer's Ray actors resolve it: from the folder that the script starts it in."""
        return Path(self.nodes.working_folder if self.nodes else "", named)

    def model(self, name: str, overrides: Mapping[str, Any]) -> Model | None:
        return models.find(name, self.path(name), overrides, may_download=self.nodes is not None)

"""Where the trainer is to run: a real cluster, or one that `rlbake check` imagines."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs import events, folders
from rlboot.specs.settings import Settings
from rltrain.verl.nodes import Nodes


@dataclass(frozen=True)
class Place:
    gpus: tuple[int, ...]  # on each node that has any
    env: Mapping[str, str]
    gpu_memory: int = 0  # bytes on each GPU, if that is known
    nodes: Nodes | None = None

    @classmethod
    def imagined(cls, env: Mapping[str, str]) -> "Place":
        gpus = (int(env["RLBOOT_GPUS_PER_NODE"]),) * int(env["RLBOOT_GPU_NODES"])
        return cls(gpus, env, int(env["RLBOOT_GPU_MEMORY"]))

    @classmethod
    def real(cls, nodes: Nodes, env: Mapping[str, str]) -> "Place":
        return cls(tuple(node.gpus for node in nodes.with_gpus), env, nodes=nodes)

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
    def is_borrowed(self) -> bool:
        """Someone else started this Ray, and others may use it."""
        return self.env.get("RLBOOT_PLATFORM") == "ray"

    @property
    def checkpoints(self) -> str:
        """The folder that the platform keeps."""
        return self.env.get("CHECKPOINTS", "").strip().rstrip("/") or str(folders.CHECKPOINTS)

    def path(self, named: str) -> Path:
        """As the trainer's actors will read it. They do not follow a script's `cd`."""
        return Path(self.nodes.working_folder if self.nodes else "", named)

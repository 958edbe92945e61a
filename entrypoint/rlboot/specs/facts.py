"""What each node tells the head about itself."""

from dataclasses import dataclass

from rlboot.specs.gpus import Gpus
from rlboot.util.wording import node_label

MIB = 1024 * 1024
SMALLEST_SHM = 256 * MIB  # the least /dev/shm that is of use. Docker gives 64 MiB.


@dataclass(frozen=True)
class Facts:
    rank: int
    name: str
    inputs: str | None
    versions: dict[str, str]
    rehearsing: bool
    gpus: Gpus
    shared_memory: int
    address: str = ""
    output_error: str | None = None  # why its output folder cannot be written

    @property
    def label(self) -> str:
        return node_label(self.rank, self.name)

    @property
    def ray_gpus(self) -> int:
        """A rehearsing node offers Ray one GPU, which is really its CPU."""
        return 1 if self.rehearsing else self.gpus.count

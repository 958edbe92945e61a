"""On SageMaker, prune in place of the SFT trainer, which deletes a step from S3 before the next one has arrived."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.findings import DEFAULT, Finding
from rlboot.system import uploads
from rltrain.verl.checkpoints import disk
from rltrain.verl.run import VerlRun
from rltrain.verl.sft.rules import is_fsdp
from rltrain.verl.source import SUPPORTED_VERSION

_LIMIT = "trainer.max_ckpt_to_keep"
_SECONDS_BETWEEN_LOOKS = 5


@dataclass(frozen=True)
class Pruner:
    """Like verl, it prunes only this run's saves, and only on the node of rank 0, which writes the tracker."""

    folder: Path
    limit: int
    since: float

    @classmethod
    def of(cls, run: VerlRun) -> "Pruner | None":
        limit, folder = run.config[_LIMIT], run.checkpoints
        if not (isinstance(limit, int) and limit > 0 and folder and uploads.is_synced(folder)):
            return None
        if "keeper" in run.cluster.skip or not is_fsdp(run) or run.verl.version != SUPPORTED_VERSION:
            return None
        # No node can see another's markers, so the others get the time of one more save.
        return cls(folder, limit + (run.nodes > 1), time.time())

    def take_over(self, run: VerlRun) -> Iterator[Finding]:
        yield Finding(DEFAULT, f"{run.config.put(_LIMIT, None)}: rlboot keeps {self.limit}, and waits for uploads")

    def watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with suppress(OSError):
                self.prune()

    def prune(self) -> None:
        last = disk.tracker(self.folder) or 0
        saved = [disk.step_folder(self.folder, n) for n in sorted(disk.steps(self.folder), reverse=True) if n <= last]
        own = [step.name for step in saved if any(path.stat().st_mtime >= self.since for path in uploads.files(step))]
        if surplus := set(own[self.limit :]):
            progress = uploads.Progress.of(self.folder, own, self.since)
            for name in surplus.difference(uploads.spared(own, self.limit, [progress])):
                shutil.rmtree(self.folder / name, ignore_errors=True)

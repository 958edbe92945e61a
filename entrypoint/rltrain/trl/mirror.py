"""Bring back the recipe's last checkpoint from RLBOOT_CHECKPOINT_URI. Each node of its trainer needs all the files."""

from collections.abc import Iterator
from pathlib import Path

from rlboot.specs.findings import Finding
from rlboot.specs.trl_checkpoints import steps
from rltrain.mirror import handover
from rltrain.trl.flags import Flags
from rltrain.trl.manifest import if_complete


def restore(uri: str, flags: Flags, *, is_the_recipe: bool) -> Iterator[Finding]:
    if not (is_the_recipe and handover.uri()):
        yield handover.not_covered("Those of trl-grpo.sh do.")
        return
    if flags.text("resume_from_checkpoint"):
        return
    from rltrain.mirror.restore import last_complete  # it needs boto3
    from rltrain.mirror.store import Manifest, Store, StoredStep

    def download(step: StoredStep, manifest: Manifest) -> list[str]:
        return Store(uri).download(step.prefix, manifest.files, folder / step.name)

    folder = Path(flags.text("output_dir")).absolute()
    on_disk = next((int(step.name.partition("-")[2]) for step in steps(folder) if if_complete(step)), 0)
    yield from last_complete(uri, folder, on_disk, download)

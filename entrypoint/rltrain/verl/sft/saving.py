"""Where the SFT trainer saves, and the model that comes out. verl's rank 0 writes it whole, so nothing is merged."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.events import Exported, NotExported
from rlboot.specs.findings import DEFAULT, Finding, clash, problem
from rlboot.system import uploads
from rlboot.util.files import write_error
from rltrain.verl.checkpoints import disk, model_folder, owner
from rltrain.verl.config import Config
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY
from rltrain.verl.run import VerlRun
from rltrain.verl.sft.rules import is_fsdp

_CONTENTS, _WHOLE_MODEL = "checkpoint.save_contents", "hf_model"


def defaults(run: VerlRun, verls_own: Config) -> Iterator[Finding]:
    config, cluster = run.config, run.cluster
    named = {override.key for override in config.parsed}
    unset = {key for key in (CHECKPOINT_DIR_KEY, _CONTENTS) if config.written(key) == verls_own.written(key)} - named
    has_begun = run.checkpoints and disk.steps(run.checkpoints)
    if CHECKPOINT_DIR_KEY in unset and not has_begun and not write_error(Path(cluster.checkpoints)):
        # Not at the top, where an RL job that follows would try to resume from it.
        folder = f"{cluster.checkpoints}/{owner.Owner.of(run).experiment}"
        yield Finding(DEFAULT, f"{config.put(CHECKPOINT_DIR_KEY, folder)}, which the platform keeps")
    if _CONTENTS in unset and not _obstacle(run):
        yield Finding(DEFAULT, f"{config.put(_CONTENTS, [*config[_CONTENTS], _WHOLE_MODEL])}, to export the model")


def claim_folder(run: VerlRun) -> Iterator[Finding]:
    """A rehearsal must not overwrite a real run's checkpoints, nor a real run resume from a rehearsal's."""
    if not (folder := run.checkpoints):
        return
    is_rehearsal, theirs = run.cluster.settings.rehearse, owner.read(folder)
    if disk.steps(folder) and bool(theirs and theirs.is_rehearsal) != is_rehearsal:
        yield problem(clash(folder, is_rehearsal=is_rehearsal), f"Set {CHECKPOINT_DIR_KEY} to another folder.")
    elif is_rehearsal or (folder / owner.FILE).exists():
        owner.Owner(owner.Owner.of(run).experiment, is_rehearsal).write(folder)


@dataclass(frozen=True)
class Export:
    checkpoints: Path
    destination: Path
    is_due: bool

    def run(self) -> Exported | NotExported:
        step = disk.tracker(self.checkpoints)
        saved = self.checkpoints / f"global_step_{step}/huggingface"
        if not any(saved.glob("*.safetensors")):
            fix = "verl skips its last save when trainer.total_epochs run out before total_training_steps."
            return NotExported(f"the SFT trainer left none in {self.checkpoints} on the head", fix, was_due=self.is_due)
        try:
            with model_folder.staging(self.destination) as staged:
                shutil.copytree(saved, staged / "model", ignore=lambda _, names: list(filter(uploads.is_marker, names)))
                model_folder.replace(self.destination, staged / "model")
        except OSError as error:
            reason = f"could not copy it to {self.destination}: {error}"
            return NotExported(reason, f"It is in {saved}.", was_due=True)
        return Exported(str(self.destination), step)


def export(run: VerlRun, *, has_rank_0_here: bool) -> Export | NotExported:
    if obstacle := _obstacle(run):
        return NotExported(obstacle, f"The checkpoints are in {run.checkpoints}." if run.checkpoints else "")
    if not run.checkpoints or _WHOLE_MODEL not in run.config[_CONTENTS]:
        return NotExported(f"{_CONTENTS} has no {_WHOLE_MODEL}", "Add it.")
    return Export(run.checkpoints, run.cluster.settings.model_dir, is_due=has_rank_0_here)


def _obstacle(run: VerlRun) -> str | None:
    config, settings = run.config, run.cluster.settings
    if "export" in settings.skip:
        return "RLBOOT_SKIP has `export`"
    if not is_fsdp(run) or config["model.lora_rank"] or config["model.lora_adapter_path"]:
        return "rlboot exports an SFT model only with FSDP, and without LoRA"
    if not run.checkpoints:
        return f"{CHECKPOINT_DIR_KEY} is known only inside the trainer"
    return (error := write_error(settings.model_dir)) and f"{settings.model_dir} cannot be written: {error}"

"""After the trainer succeeds, write one Hugging Face model to the platform's model folder."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.events import Exported, NotExported, Saved, emit
from rlboot.specs.findings import Finding, problem, warning
from rlboot.system.processes import describe_exit, last_lines
from rlboot.util.console import say_now
from rlboot.util.files import write_error
from rlboot.util.wording import listing
from rltrain.optional import warn_on_error
from rltrain.verl import backends
from rltrain.verl.checkpoints import disk, keeper, mirror, model_folder, steps
from rltrain.verl.checkpoints.steps import Checkpoint
from rltrain.verl.config_keys import CHECKPOINT_DIR_KEY, MODEL
from rltrain.verl.layouts import fsdp, indexes
from rltrain.verl.nodes import Nodes
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

Saves = frozenset[tuple[int, int]]  # steps, with their stamps from `disk.finished_steps`


@dataclass(frozen=True)
class Export:
    checkpoints: Path
    destination: Path
    world: int
    needs_merging: bool
    earlier_saves: Saves | None = None  # another run's. None if this run continues whatever is in the folder.
    trust_remote_code: bool = False
    is_due: bool = True  # whether the job fails if the export does
    mirrored: int | None = None  # how many checkpoints stay in S3, if they go there
    reports_the_save: bool = False  # a thread that looks for saves may not have seen the last
    hf_model: str = fsdp.HF_MODEL  # its folder in a checkpoint

    def run(self) -> Exported | NotExported:
        try:
            with Nodes.connected() as nodes:
                return Exported(str(self.destination), self._write(nodes))
        except Exception as error:  # Ray, the disk and the merger each raise their own kinds
            said = str(error) if isinstance(error, ExportError) else f"{type(error).__name__}\n{error}"
            reason, _, evidence = said.partition("\n")
            fix = f"The checkpoints in {self.checkpoints} are unchanged. Start the job again to resume from them."
            return NotExported(reason, fix, last_lines(evidence), was_due=self.is_due)

    def _write(self, nodes: Nodes) -> int:
        nodes.each(disk.restore_backups, self.checkpoints)
        checkpoint = self._last_checkpoint(nodes)
        if self.mirrored is not None and disk.DATALOADER in checkpoint.intact:
            with warn_on_error(f"hand {checkpoint.folder.name} to the uploaders"):
                mirror.offer(nodes, checkpoint.folder, self.mirrored, is_last=True)
        # A checkpoint that FSDP has got back from S3 has only its shards.
        has_weights = any(self.hf_model in name and name.endswith(".safetensors") for name in checkpoint.intact)
        needs_merging = self.needs_merging or (
            self.mirrored is not None and self.hf_model == fsdp.HF_MODEL and not has_weights
        )
        say_now(f"exporting the model of {checkpoint.folder} to {self.destination}")
        try:
            with model_folder.staging(self.destination) as scratch:
                model = (self._merge if needs_merging else self._copy)(nodes, checkpoint, scratch)
                if not any(model.glob("model*.safetensors")) or not (model / model_folder.CONFIG).exists():
                    raise ExportError(f"{checkpoint.folder} has no weights, or no config.json")
                model_folder.replace(self.destination, model)
        except OSError as error:
            if not error.strerror:  # one of Ray's, such as a timeout
                raise
            raise ExportError(f"could not write the model to {self.destination}: {error.strerror}\n{error}") from error
        if disk.DATALOADER in checkpoint.intact and self.reports_the_save:
            emit(Saved(checkpoint.step, str(checkpoint.folder)))
        return checkpoint.step

    def _last_checkpoint(self, nodes: Nodes) -> Checkpoint:
        """If it is incomplete, the export fails: an earlier one would be mistaken for the trained model."""
        if self.earlier_saves is None:
            own = steps.numbers(nodes, self.checkpoints)
        else:
            own = [step for step, _stamp in _saves(nodes, self.checkpoints) - self.earlier_saves]
        if not own:
            raise ExportError(f"the trainer saved no checkpoint in {self.checkpoints}, so lower trainer.save_freq")
        return Checkpoint.scan(nodes, disk.step_folder(self.checkpoints, max(own)))

    def _copy(self, nodes: Nodes, checkpoint: Checkpoint, scratch: Path) -> Path:
        names = checkpoint.files.under(self.hf_model)
        named = (self.hf_model + name for name in checkpoint.indexes.get(self.hf_model + indexes.WEIGHTS) or ())
        _require(checkpoint, sorted({*names, *named}))
        nodes.copy_files(checkpoint.transfer(name, nodes.here, scratch / name) for name in names)
        return scratch / self.hf_model

    def _merge(self, nodes: Nodes, checkpoint: Checkpoint, scratch: Path) -> Path:
        _require(checkpoint, shards := fsdp.shards({"actor": ["model"]}, self.world))
        metadata = [n for n in checkpoint.intact if n.startswith("actor/") and not n.endswith((".pt", ".safetensors"))]
        local = {name for name in (*metadata, *shards) if checkpoint.is_on(nodes.here, name)}
        for name in local:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).symlink_to(checkpoint.folder / name)
        nodes.copy_files(checkpoint.transfer(name, nodes.here, scratch / name) for name in {*metadata, *shards} - local)
        command = fsdp.prepare_merge(scratch / "actor", self.world, scratch / "model")
        command += ["--trust-remote-code"] * self.trust_remote_code
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if code := done.returncode:
            raise ExportError(f"verl's merger {describe_exit(code)}\n{done.stdout.decode(errors='replace')}")
        return scratch / "model"


class ExportError(Exception):
    """The first line of its text is the reason, and the rest is evidence."""


def check(run: VerlRun) -> Iterator[Finding]:
    if not run.trains:
        return
    if no_model := why_no_model(run):
        yield warning(f"No model will be exported: {no_model.reason}.", no_model.fix)
        return
    if run.cluster.nodes and (error := write_error(_destination(run))):
        message = f"The model folder {_destination(run)} cannot be written: {error}."
        yield problem(message, "Mount a writable folder there, or set RLBOOT_MODEL_DIR.")
    if run.has_lora:
        yield warning("With LoRA, the export is the base model, with the trained adapter in lora_adapter/ beside it.")


def plan(run: VerlRun) -> Export | NotExported | None:
    config, nodes, backend = run.config, run.cluster.nodes, backends.of(run)
    if not run.trains:
        return None
    if "export" in run.cluster.skip:
        return NotExported("RLBOOT_SKIP has `export`")
    if (no_model := why_no_model(run)) or not (run.checkpoints and (layout := backend.layout)):
        return no_model
    return Export(
        run.checkpoints,
        _destination(run),
        run.world,
        needs_merging=backend.needs_merging,
        earlier_saves=_saves(nodes, run.checkpoints) if nodes and config["trainer.resume_mode"] != "auto" else None,
        trust_remote_code=bool(config[f"{MODEL}.trust_remote_code"]) and run.verl.merger_trusts_code_if_asked,
        is_due=run.verl.version == SUPPORTED_VERSION and (not run.main or run.main.surely_saves),
        mirrored=keeper.kept(config.tree.trainer) if mirror.is_mirrored(run) else None,
        reports_the_save=keeper.is_watched(run),
        hf_model=layout.hf_model,
    )


def _destination(run: VerlRun) -> Path:
    return run.cluster.path(str(run.cluster.settings.model_dir))


def why_no_model(run: VerlRun) -> NotExported | None:
    config = run.config
    if not run.saves:
        return NotExported(f"trainer.save_freq={config['trainer.save_freq']} turns saving off", "Set it to 1 or more.")
    if obstacle := backends.of(run).obstacle_to_export():
        return NotExported(*obstacle)
    if not run.checkpoints:
        origin = "${now:…}, ${hydra:…} or the main's own code" if run.main else "${now:…} or ${hydra:…}"
        reason = f"{CHECKPOINT_DIR_KEY} depends on {origin}, so rlboot cannot find the checkpoints"
        return NotExported(reason, "Set it to a plain path. rlboot then also verifies a resume.")
    return None


def _saves(nodes: Nodes, folder: Path) -> Saves:
    return frozenset(save for held in nodes.each(disk.finished_steps, folder).values() for save in held.items())


def _require(checkpoint: Checkpoint, names: list[str]) -> None:
    if defects := checkpoint.files.defects(names):
        raise ExportError(f"checkpoint {checkpoint.folder} is incomplete: {listing(defects, 3)}")

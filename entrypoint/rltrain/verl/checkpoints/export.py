"""After a success, one Hugging Face model in the platform's model folder."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rlboot.specs.events import Exported, NotExported
from rlboot.specs.findings import Finding, warning
from rlboot.system.processes import describe_exit, last_lines
from rlboot.util.console import say_now
from rlboot.util.wording import listing
from rltrain.verl.checkpoints import disk, steps
from rltrain.verl.checkpoints.steps import Step
from rltrain.verl.job import Job
from rltrain.verl.nodes import Nodes
from rltrain.verl.source import READ
from rltrain.verl.spelling import ACTOR, FOLDER, MODEL

_WHOLE_MODEL = "actor/huggingface/"
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json")


@dataclass(frozen=True)
class Export:
    checkpoints: Path
    destination: Path
    world: int
    since: float  # a step that was saved earlier is another run's
    needs_merging: bool
    trust_remote_code: bool = False
    is_promised: bool = True  # whether to fail the job if it breaks

    def run(self) -> Exported | NotExported:
        try:
            with Nodes.connected() as nodes:
                return Exported(str(self.destination), write(nodes, self))
        except Exception as error:  # Ray, the disk and the merger each have their own
            said = str(error) if isinstance(error, ExportError) else f"{type(error).__name__}\n{error}"
            reason, _, evidence = said.partition("\n")
            fix = f"The checkpoints in {self.checkpoints} are untouched. Start the job again to resume from them."
            return NotExported(reason, fix, last_lines(evidence), was_due=self.is_promised)


class ExportError(Exception):
    """Says what went wrong."""


def remarks(job: Job) -> Iterator[Finding]:
    if job.trains and (obstacle := _obstacle(job)):
        yield warning(f"No model will be exported: {obstacle[0]}.", obstacle[1])
    elif job.trains and job.has_lora:
        yield warning("With LoRA, the exported model is the base, and what was learned is in lora_adapter/ beside it.")


def plan(job: Job) -> Export | NotExported | None:
    config = job.config
    if (obstacle := _obstacle(job)) or not job.checkpoints:
        return NotExported(*obstacle) if obstacle and job.trains else None
    return Export(
        job.checkpoints,
        job.place.path(str(job.place.settings.model_dir)),
        job.world,
        since=0 if config["trainer.resume_mode"] == "auto" else time.time(),
        needs_merging=job.has_lora or "hf_model" not in _contents(job),
        trust_remote_code=bool(config[f"{MODEL}.trust_remote_code"]),
        is_promised=job.verl.version == READ,
    )


def _contents(job: Job) -> list[str]:
    contents = job.config[f"{ACTOR}.checkpoint.save_contents"]
    return ["model"] if contents is None else contents


def _obstacle(job: Job) -> tuple[str, str] | None:
    """What stands in the way, and what to do about it."""
    config, destination = job.config, job.place.settings.model_dir
    if not job.saves:
        saving = f"trainer.save_freq={config['trainer.save_freq']}"
        return f"{saving} turns saving off, so nothing of this training is kept", "Remove that setting."
    if not job.is_fsdp:
        reason = f"rlboot merges only FSDP's shards, and {ACTOR}.strategy is {config[f'{ACTOR}.strategy']}"
        return reason, "Run `python -m verl.model_merger merge` on the last step."
    if "model" not in _contents(job) and (job.has_lora or "hf_model" not in _contents(job)):
        return f"{ACTOR}.checkpoint.save_contents has no `model`", "Add it."
    if job.has_lora and config[f"{ACTOR}.checkpoint.save_lora_only"]:
        return "the checkpoints hold only LoRA's weights", f"Set {ACTOR}.checkpoint.save_lora_only=False."
    if not job.checkpoints:
        reason = (
            f"{FOLDER} depends on ${{now:…}} or ${{hydra:…}}, so rlboot cannot tell where it is, nor verify a resume"
        )
        return reason, "Give it a plain path."
    if job.place.nodes and not disk.room(destination):
        return f"{destination} cannot be written", "Set RLBOOT_MODEL_DIR to a folder that can."
    return None


def write(nodes: Nodes, export: Export) -> int:
    """Returns the step's number."""
    nodes.each(disk.unguard, export.checkpoints)
    step = _last_step(nodes, export)
    say_now(f"exporting the model of {step.folder} to {export.destination}")
    export.destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".rlboot-", dir=export.destination) as scratch:
        model = (
            _merged(nodes, step, export, Path(scratch)) if export.needs_merging else _copied(nodes, step, Path(scratch))
        )
        if not any(model.glob(_WEIGHTS[0])) or not (model / "config.json").exists():
            raise ExportError(f"{step.folder} gave no weights, or no config.json")
        for stale in (path for pattern in _WEIGHTS for path in export.destination.glob(pattern)):
            stale.unlink()
        shutil.rmtree(export.destination / "lora_adapter", ignore_errors=True)
        # config.json goes last, so that a folder that has one is whole.
        for file in sorted(filter(Path.is_file, model.rglob("*")), key=lambda path: path.name == "config.json"):
            (target := export.destination / file.relative_to(model)).parent.mkdir(exist_ok=True)
            file.chmod(0o644)  # safetensors writes for the owner alone
            file.replace(target)
    return step.number


def _last_step(nodes: Nodes, export: Export) -> Step:
    """Never an earlier one in its place, which would pass for the trained model."""
    for number in steps.numbers(nodes, export.checkpoints):
        folder = disk.step_folder(export.checkpoints, number)
        if max(nodes.each(disk.saved_at, folder).values()) >= export.since:
            return Step.survey(nodes, folder)
    raise ExportError(f"it saved nothing in {export.checkpoints}, so lower trainer.save_freq")


def _copied(nodes: Nodes, step: Step, scratch: Path) -> Path:
    names = [name for name in step.intact | step.cut_short if name.startswith(_WHOLE_MODEL)]
    _require(step, names)
    nodes.carry(step.parcel(name, nodes.here, scratch / name) for name in names)
    return scratch / _WHOLE_MODEL


def _merged(nodes: Nodes, step: Step, export: Export, scratch: Path) -> Path:
    beside = [name for name in step.intact if name.startswith("actor/") and not name.endswith((".pt", ".safetensors"))]
    _require(step, shards := steps.shards({"actor": ["model"]}, export.world))
    for name in (name for name in (*beside, *shards) if step.is_on(nodes.here, name)):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).symlink_to(step.folder / name)
    nodes.carry(
        step.parcel(name, nodes.here, scratch / name) for name in (*beside, *shards) if not step.is_on(nodes.here, name)
    )
    command = [sys.executable, "-m", "verl.model_merger", "merge", "--backend=fsdp", f"--local_dir={scratch}/actor"]
    command += [f"--target_dir={scratch}/model", *["--trust-remote-code"] * export.trust_remote_code]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if code := done.returncode:
        raise ExportError(f"verl's merger {describe_exit(code)}\n{done.stdout.decode(errors='replace')}")
    return scratch / "model"


def _require(step: Step, names: list[str]) -> None:
    if faults := step.faults(names):
        raise ExportError(f"in {step.folder}, {listing(faults, 3)}")

"""Mark each checkpoint when it is complete, and find the last that all ranks can load."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers
from accelerate.utils import gather_object

from rlboot.specs.events import Saved, emit
from rlboot.specs.findings import clash, problem
from rlboot.specs.settings import Settings
from rlboot.specs.trl_checkpoints import MANIFEST, steps
from rlboot.util.console import say_now
from rlboot.util.files import save


class CannotResumeError(Exception):
    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.finding = problem(message, "To start afresh, give CHECKPOINTS another folder.", cause)


class MarkComplete(transformers.TrainerCallback):
    def on_save(self, args: Any, state: Any, _control: Any = None, **_unused: object) -> None:
        """Every rank calls this when it has written its own files, which may lie on its own node's disk."""
        step = Path(args.output_dir, f"checkpoint-{state.global_step}")
        gather_object([None])  # a barrier
        sizes = {name: size for seen in gather_object([_sizes(step)]) for name, size in seen.items()}
        if args.local_process_index == 0:
            save(
                step / MANIFEST,
                json.dumps({"ranks": args.world_size, "is_rehearsal": _is_rehearsal(), "sizes": sizes}),
            )
            emit(Saved(state.global_step, str(step)))
        if args.local_process_index == 0 and args.save_total_limit and not state.is_world_process_zero:
            # transformers prunes only rank 0's disk
            for old in steps(step.parent)[args.save_total_limit :]:
                if str(old) != state.best_model_checkpoint:
                    shutil.rmtree(old, ignore_errors=True)


def last_complete(args: Any) -> str | None:
    """Every rank calls this, and gets the same answer."""
    folder = Path(args.output_dir)
    views = gather_object([{step.name: _manifest(step) for step in steps(folder)}])
    names = sorted({name for view in views for name in view}, key=lambda name: -int(name.partition("-")[2]))
    complete = next((name for name in names if all(view.get(name) for view in views)), None)
    if complete is None and (len(names) > 1 or any(any(view.values()) for view in views)):
        message = f"{folder} has checkpoints, but none is complete on every node. Restore them to all."
        raise CannotResumeError(message, "checkpoint-incomplete")
    if complete and views[0][complete].get("is_rehearsal", _is_rehearsal()) != _is_rehearsal():
        raise CannotResumeError(clash(folder, is_rehearsal=_is_rehearsal()))
    if complete and (ranks := views[0][complete]["ranks"]) != args.world_size:
        message = f"{folder / complete} was saved by {ranks} ranks, and this job has {args.world_size}."
        raise CannotResumeError(message, "checkpoint-world-size")
    if args.process_index == 0:
        for name in names[: names.index(complete)] if complete else names:
            say_now(f"warning: {name} is incomplete on some node, so training starts from {complete or 'scratch'}.")
    if complete and args.local_process_index == 0:
        emit(Saved(int(complete.partition("-")[2]), str(folder / complete)))
    return str(folder / complete) if complete else None


def _sizes(step: Path) -> dict[str, int]:
    files = [path for path in step.rglob("*") if path.is_file() and path.name != MANIFEST]
    return {str(path.relative_to(step)): path.stat().st_size for path in files}


def _manifest(step: Path) -> dict[str, Any] | None:
    """Who saved the step, if it is complete on this node."""
    with suppress(OSError, ValueError):
        manifest: dict[str, Any] = json.loads((step / MANIFEST).read_text())
        return manifest if manifest.pop("sizes").items() <= _sizes(step).items() else None
    return None


def _is_rehearsal() -> bool:
    return Settings.read(os.environ).rehearse

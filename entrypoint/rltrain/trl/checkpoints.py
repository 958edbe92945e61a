"""Mark each checkpoint when it is complete, and find the last that all ranks can load."""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import transformers
from accelerate.utils import gather_object

from rlboot.specs.events import Saved, emit, has_notice
from rlboot.specs.findings import clash, problem
from rlboot.specs.settings import Settings
from rlboot.specs.trl_checkpoints import MANIFEST, steps
from rlboot.system import uploads
from rlboot.util.console import say_now
from rlboot.util.files import save, save_or_warn
from rltrain.mirror import handover
from rltrain.trl import manifest

_TRIAL = ".rlboot-trial"


class CannotResumeError(Exception):
    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.finding = problem(message, "To start afresh, give CHECKPOINTS another folder.", cause)


class MarkComplete(transformers.TrainerCallback):
    def __init__(self, args: Any) -> None:
        self._since, self._own_limit, self._kept = time.time(), 0, max(args.save_total_limit or 0, 0)
        if (args.save_total_limit or 0) > 0 and uploads.is_synced(Path(args.output_dir)):
            # transformers would delete a step, from S3 too, before the next one has arrived there
            self._own_limit, args.save_total_limit = args.save_total_limit, None

    def on_save(self, args: Any, state: Any, _control: Any = None, **_unused: object) -> None:
        """Every rank calls this when it has written its own files, which may lie on its own node's disk."""
        step = Path(args.output_dir, f"checkpoint-{state.global_step}")
        gather_object([None])  # a barrier
        sizes = {name: size for seen in gather_object([manifest.sizes_in(step)]) for name, size in seen.items()}
        if args.local_process_index == 0:
            save(
                step / MANIFEST,
                json.dumps({"ranks": args.world_size, "is_rehearsal": _is_rehearsal(), "sizes": sizes}),
            )
            emit(Saved(state.global_step, str(step)))
        if handover.uri():
            self._offer(args, step, is_last=state.global_step >= state.max_steps)
        if self._own_limit:
            _remove(self._surplus(step, is_for_the_node=args.local_process_index == 0), state)
        elif args.local_process_index == 0 and args.save_total_limit and not state.is_world_process_zero:
            _remove(steps(step.parent)[args.save_total_limit :], state)  # transformers prunes only rank 0's disk

    def _offer(self, args: Any, step: Path, *, is_last: bool) -> None:
        """Every rank calls this, and one on each node speaks for its disk and its uploader."""
        own = []
        if args.local_process_index == 0:
            files = {**manifest.sizes_in(step), MANIFEST: 0}
            own = [(args.process_index, files, handover.is_busy(), has_notice(), str(time.time_ns()))]
        ranks, holdings, busy, noticed, stamps = zip(*gather_object(own), strict=True)
        if any(busy) and not (is_last or any(noticed)):
            if args.process_index == 0:
                say_now(str(handover.left_out(step)))
        elif own:
            emit(handover.divide(step.absolute(), holdings, stamps[0], self._kept)[ranks.index(args.process_index)])

    def _surplus(self, last: Path, *, is_for_the_node: bool) -> list[Path]:
        """Every rank calls this, and one on each node looks at its disk."""
        folder, names, progress = last.parent, [], []
        if is_for_the_node:
            with suppress(OSError, ValueError):  # pruning is no reason to end the training
                found = steps(folder)
                names = [step.name for step in found[found.index(last) :]]
                marked = [name for name in names if (folder / name / MANIFEST).exists()]
                progress = [uploads.Progress.of(folder, marked, self._since)]
        everywhere = gather_object(progress)
        spared = uploads.spared(names, self._own_limit, everywhere) if progress else names
        return [folder / name for name in names[self._own_limit :] if name not in spared]


def _remove(unwanted: list[Path], state: Any) -> None:
    for step in unwanted:
        if str(step) != state.best_model_checkpoint:
            shutil.rmtree(step, ignore_errors=True)


def last_complete(args: Any) -> str | None:
    """Every rank calls this, and gets the same answer."""
    folder = Path(args.output_dir)
    views = gather_object([{step.name: manifest.if_complete(step) for step in steps(folder)}])
    names = sorted({name for view in views for name in view}, key=lambda name: -int(name.partition("-")[2]))
    complete = next((name for name in names if all(view.get(name) for view in views)), None)
    if complete is None and (len(names) > 1 or any(any(view.values()) for view in views)):
        message = f"{folder} has checkpoints, but none is complete on every node. Restore them to all."
        raise CannotResumeError(message, "checkpoint-incomplete")
    if complete and views[0][complete].get("is_rehearsal", _is_rehearsal()) != _is_rehearsal():
        raise CannotResumeError(clash(folder, is_rehearsal=_is_rehearsal()))
    if complete and (ranks := views[0][complete]["ranks"]) != args.world_size:
        message = f"{folder / complete} was saved by {ranks} ranks, and this job has {args.world_size}."
        message += " On the same nodes, RLBOOT_SERVER_GPUS changes that."
        raise CannotResumeError(message, "checkpoint-world-size")
    if args.process_index == 0:
        for name in names[: names.index(complete)] if complete else names:
            say_now(f"warning: {name} is incomplete on some node, so training starts from {complete or 'scratch'}.")
    if complete and args.local_process_index == 0:
        emit(Saved(int(complete.partition("-")[2]), str(folder / complete)))
    return str(folder / complete) if complete else None


def warn_if_a_node_takes_them_along(args: Any) -> None:
    """Every rank calls this."""
    folder, settings = Path(args.output_dir), Settings.read(os.environ)
    if not settings.restarts or settings.checkpoint_uri or uploads.is_synced(folder):
        return
    if args.process_index == 0:
        save_or_warn(folder / _TRIAL, str(time.time_ns()))
    gather_object([None])  # a barrier
    seen = gather_object([(folder / _TRIAL).read_text() if (folder / _TRIAL).exists() else ""])
    if args.process_index == 0:
        (folder / _TRIAL).unlink(missing_ok=True)
        if len(set(seen)) > 1:
            say_now(str(handover.goes_with_its_node(folder)))


def _is_rehearsal() -> bool:
    return Settings.read(os.environ).rehearse

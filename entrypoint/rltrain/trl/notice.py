"""Save at the step's end when rlboot gives notice."""

import os
import signal
import threading
from pathlib import Path
from typing import Any

import torch
from transformers.trainer_callback import TrainerCallback

from rlboot.specs.events import Event, Halted, Listening, Saved, emit, has_notice
from rlboot.specs.settings import Settings


class SaveOnNotice(TrainerCallback):
    def __init__(self) -> None:
        self._is_listening = self._is_stopping = False

    def on_train_begin(self, args: Any, _state: Any, _control: Any, **_unused: object) -> None:
        """A script that handles SIGTERM has its own plan for a stop."""
        declines = "notice" in Settings.read(os.environ).skip or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        self._is_listening = args.save_strategy != "no" and not on_any_rank(args, declines)
        if self._is_listening:
            _tell(args, Listening())

    def on_step_end(self, args: Any, _state: Any, control: Any, **_unused: object) -> None:
        if self._is_listening and on_any_rank(args, has_notice()):
            self._is_stopping = control.should_save = control.should_log = True
            control.should_evaluate &= args.load_best_model_at_end  # which needs a score for each save

    def on_step_begin(self, args: Any, state: Any, _control: Any, **_unused: object) -> None:
        if self._is_stopping:
            on_any_rank(args, True)  # a barrier
            if (step := Path(args.output_dir, f"checkpoint-{state.global_step}")).exists():
                _tell(args, Saved(state.global_step, str(step)))
            _tell(args, Halted())
            threading.Event().wait()  # returning would let the script go on as if training had finished

    def on_train_end(self, args: Any, _state: Any, _control: Any, **_unused: object) -> None:
        if self._is_listening:
            _tell(args, Listening(is_on=False))


def on_any_rank(args: Any, is_so: bool) -> bool:
    if args.world_size == 1 or not torch.distributed.is_initialized():
        return is_so
    flag = torch.tensor([int(is_so)], device=args.device)
    torch.distributed.all_reduce(flag)
    return bool(flag.item())


def _tell(args: Any, event: Event) -> None:
    if args.local_process_index == 0:
        emit(event)

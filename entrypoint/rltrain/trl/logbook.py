"""Hand all that a transformers Trainer logs to rlboot."""

from typing import Any

from transformers.trainer_callback import TrainerCallback

from rlboot.specs.events import Logging, emit
from rlboot.specs.metrics import Logged


class Logbook(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, _control: Any, **_unused: object) -> None:
        if state.is_world_process_zero:
            emit(Logging(int(state.max_steps), scales_loss=bool(args.fp16)))

    def on_log(self, _args: Any, state: Any, _control: Any, logs: Any = None, **_unused: object) -> None:
        if state.is_world_process_zero and logs:
            emit(Logged.of(state.global_step, logs))

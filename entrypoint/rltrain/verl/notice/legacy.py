"""verl's legacy trainer has no hooks, but it lets a setting name the class that it asks for each rollout."""

import copy
import sys
from typing import Any

from verl.experimental.agent_loop import AgentLoopManager
from verl.trainer.ppo.ray_trainer import RayPPOTrainer

from rltrain.verl.notice.listener import Listener, is_wanted


class Manager(AgentLoopManager):
    _listener: Listener | None = None
    _last: tuple[int, Any] | None = None  # the step of the last rollout, and the loader's state then

    def generate_sequences(self, prompts: Any) -> Any:
        trainer = sys._getframe(1).f_locals.get("self")
        if not (listener := self._follow(trainer, is_validation=prompts.meta_info.get("validate", False))):
            return super().generate_sequences(prompts)
        listener.heed(engines_are_awake=True)
        listener.begin_waiting()
        try:
            return super().generate_sequences(prompts)
        finally:
            listener.end_waiting()

    def _follow(self, trainer: Any, *, is_validation: bool) -> Listener | None:
        if not (isinstance(trainer, RayPPOTrainer) and is_wanted(trainer.config)):
            return None
        if self._listener and self._last and (is_validation or self._last[0] < trainer.global_steps):
            self._listener.finished(*self._last)
        if not is_validation:
            self._listener = self._listener or Listener(trainer)
            self._last = trainer.global_steps, copy.deepcopy(trainer.train_dataloader.state_dict())
        return self._listener

"""verl's legacy trainer has no hooks, but it lets a setting name the class that it asks for each rollout."""

import copy
import inspect
import sys
from typing import Any

from verl.experimental.agent_loop import AgentLoopManager
from verl.trainer.ppo.ray_trainer import RayPPOTrainer

from rltrain.optional import warn_on_error
from rltrain.verl.logbook import Logbook
from rltrain.verl.notice.listener import Listener, is_wanted


class Manager(AgentLoopManager):
    _listener: Listener | None = None
    _last: tuple[int, Any] | None = None  # the step of the last rollout, and the loader's state then
    _logbook: Logbook | None = None

    def generate_sequences(self, prompts: Any) -> Any:
        trainer, is_validation = sys._getframe(1).f_locals.get("self"), prompts.meta_info.get("validate", False)
        if not isinstance(trainer, RayPPOTrainer):
            return super().generate_sequences(prompts)
        self._logbook = self._logbook or Logbook(trainer, _logger_of_fit())
        output = self._generate(prompts, self._follow(trainer, is_validation=is_validation))
        if not is_validation and "rm_scores" in (batch := output.batch):
            with warn_on_error("look at this step's responses"):
                ids, scores = prompts.non_tensor_batch["uid"], batch["rm_scores"].sum(-1).tolist()
                self._logbook.note_rollout(ids, scores, lambda n: (batch["prompts"][n], batch["responses"][n]))
        return output

    def _generate(self, prompts: Any, listener: Listener | None) -> Any:
        if not listener:
            return super().generate_sequences(prompts)
        listener.heed(engines_are_awake=True)
        listener.begin_waiting()
        try:
            return super().generate_sequences(prompts)
        finally:
            listener.end_waiting()

    def _follow(self, trainer: Any, *, is_validation: bool) -> Listener | None:
        if not is_wanted(trainer.config):
            return None
        if self._listener and self._last and (is_validation or self._last[0] < trainer.global_steps):
            self._listener.finished(*self._last)
        if not is_validation:
            self._listener = self._listener or Listener(trainer)
            self._last = trainer.global_steps, copy.deepcopy(trainer.train_dataloader.state_dict())
        return self._listener


def _logger_of_fit() -> Any:
    """It is a local variable there."""
    return next(
        (each.frame.f_locals.get("logger") for each in inspect.stack(context=0) if each.function == "fit"), None
    )

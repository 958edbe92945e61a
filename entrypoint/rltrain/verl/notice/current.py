"""verl's current trainers, with a Listener in their hooks and a Logbook in their logger. Importing this registers them.

They take the places of verl's own, since it treats any name but `sync` as asynchronous.
"""

import copy
import os
from typing import Any

import transfer_queue
import verl
from verl.trainer.ppo.v1.trainer_base import TRAINER_REGISTRY

from rlboot.specs.events import has_notice
from rltrain.optional import warn_on_error
from rltrain.verl.logbook import Logbook
from rltrain.verl.notice.listener import Listener, is_wanted
from rltrain.verl.source import SUPPORTED_VERSION

Trainer: Any = object  # each is mixed into one of verl's


class WithALogbook(Trainer):
    @property
    def logger(self) -> Any:
        return self._verls_logger

    @logger.setter
    def logger(self, logger: Any) -> None:
        """No hook comes between the making of the logger and the first validation."""
        self._verls_logger, self._logbook = logger, Logbook(self, logger)

    def _compute_metrics(self, batch: Any, *arguments: Any, **named: Any) -> None:
        def fetch(keys: list[str], *fields: str) -> Any:
            return transfer_queue.kv_batch_get(keys=keys, partition_id=batch.partition_id, select_fields=[*fields])

        def tokens(number: int) -> Any:
            found = fetch([keys[number]], "prompts", "responses")
            return found["prompts"][0], found["responses"][0]

        super()._compute_metrics(batch, *arguments, **named)
        with warn_on_error("look at this step's responses"):
            keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
            rows = fetch(keys, "uid", "rm_scores")
            scores = [float(each.sum()) for each in rows["rm_scores"].unbind()]
            self._logbook.note_rollout(rows.pop("uid").tolist(), scores, tokens)


class AtTheStepsEnd(Trainer):
    """Saves where verl itself would, and halts once that step is logged."""

    listener: Listener | None = None

    def fit(self, *arguments: Any, **named: Any) -> None:
        super().fit(*arguments, **named)
        if self.listener:  # verl calls on_train_end only when the epochs run out
            self.listener.end()

    def on_train_begin(self) -> None:
        super().on_train_begin()
        self.listener = Listener(self, saves_at_once=isinstance(self, AtOnce)) if is_wanted(self.config) else None

    def on_step_begin(self) -> None:
        if self.listener and self.listener.has_saved:
            self.listener.heed(engines_are_awake=True)
        super().on_step_begin()

    def on_step_end(self) -> None:
        if self.listener:
            self.listener.finished(self.global_steps, copy.deepcopy(self.train_dataloader.state_dict()))
            if has_notice():
                self.listener.save()
        super().on_step_end()


class AtOnce(AtTheStepsEnd):
    """Also saves during a rollout or a validation, and between the passes before an update."""

    def on_sample_begin(self) -> None:
        super().on_sample_begin()
        if listener := self._before_any_update():
            listener.begin_waiting()

    def on_sample_end(self) -> None:
        if listener := self._before_any_update():
            listener.end_waiting()
        super().on_sample_end()

    def on_validate_begin(self) -> None:
        super().on_validate_begin()
        if self.listener:
            self.listener.begin_waiting()

    def on_validate_end(self) -> None:
        if self.listener:
            self.listener.end_waiting()
        super().on_validate_end()

    def _compute_ref_log_prob(self, *arguments: Any, **named: Any) -> Any:
        self._heed()
        return super()._compute_ref_log_prob(*arguments, **named)

    def _compute_advantage(self, *arguments: Any, **named: Any) -> Any:
        self._heed()
        return super()._compute_advantage(*arguments, **named)

    def _heed(self) -> None:
        if listener := self._before_any_update():
            listener.heed(engines_are_awake=False)

    def _before_any_update(self) -> Listener | None:
        return None if self.local_trigger_step else self.listener


class Rehearsing(Trainer):
    def on_train_begin(self) -> None:
        super().on_train_begin()
        self.replay_buffer.poll_interval = 0.2  # verl's 2 s, which no setting changes, outlasts a tiny rollout


if verl.__version__ == SUPPORTED_VERSION:
    for mode, own in TRAINER_REGISTRY.items():
        rehearsing = [Rehearsing] * (os.environ.get("RLBOOT_REHEARSE") == "1")
        bases = (*rehearsing, WithALogbook, AtOnce if mode == "sync" else AtTheStepsEnd, own)
        TRAINER_REGISTRY[mode] = type(own.__name__, bases, {})

"""In verl's controller: one more back end for its logger, which hands each step to the head's rlboot."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray

from rlboot.specs.events import Event, Logging, emit
from rlboot.specs.metrics import FLAT_GROUPS, Logged, Sample, is_sampled
from rltrain.optional import warn_on_error

_THE_HEAD = {"node:__internal_head__": 0.001}
_SECONDS_FOR_THE_HEAD = 120


class RlbootRelay:
    """An actor and not a task, since Ray may start a new process for each task."""

    def tell(self, events: Sequence[Event]) -> None:
        for event in events:
            emit(event)


class Logbook:
    def __init__(self, trainer: Any, logger: Any) -> None:
        self._trainer, self._relay = trainer, None
        self._of_the_step: dict[str, float] = {}
        self._samples: list[Sample] = []
        with warn_on_error("follow the trainer's logger"):
            if os.environ.get("RLBOOT_RANK") != "0":
                self._relay = ray.remote(RlbootRelay).options(num_cpus=0, resources=_THE_HEAD).remote()
            roles = trainer.config.actor_rollout_ref
            scales_loss = any(word in str(roles.actor) for word in ("'fp16'", "'float16'"))
            self._tell(Logging(int(trainer.total_training_steps), int(roles.rollout.response_length), scales_loss))
            logger.logger["rlboot"] = self

    def log(self, data: Mapping[str, Any], step: int) -> None:
        with warn_on_error("keep this step's metrics"):
            self._tell(Logged.of(step, {**data, **self._of_the_step}), *self._samples)
        self._of_the_step, self._samples = {}, []

    def note_rollout(self, prompts: Sequence[str], scores: Sequence[float], tokens: Callable[[int], Any]) -> None:
        """For each response: its prompt's id, its score, and by its number the tokens of the prompt and of itself."""
        groups = defaultdict[str, list[int]](list)
        for number, prompt in enumerate(prompts):
            groups[prompt].append(number)
        ends = [(max(group, key=scores.__getitem__), min(group, key=scores.__getitem__)) for group in groups.values()]
        spreads = {(best, worst): scores[best] - scores[worst] for best, worst in ends}
        if len(groups) < len(prompts):
            self._of_the_step = {FLAT_GROUPS: sum(spread == 0 for spread in spreads.values()) / len(spreads)}
        if is_sampled(step := int(self._trainer.global_steps), self._trainer.total_training_steps):
            for number in dict.fromkeys(max(spreads, key=spreads.__getitem__)):
                prompt, answer = (
                    self._trainer.tokenizer.decode(ids, skip_special_tokens=True) for ids in tokens(number)
                )
                self._samples.append(Sample.of(step, prompt, answer, scores[number]))

    def _tell(self, *events: Event) -> None:
        """It waits, so that the last step is not lost with the controller."""
        if self._relay:
            ray.get(self._relay.tell.remote(events), timeout=_SECONDS_FOR_THE_HEAD)
        else:
            RlbootRelay().tell(events)

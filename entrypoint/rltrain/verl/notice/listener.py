"""In verl's controller: wait for a notice, save, and hold the trainer still until rlboot ends it.

Until a step's update begins, the weights and the optimiser are those of the step before. Only the data loader has
moved, so with a copy of its state that step can be saved while this one generates.
"""

import copy
import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from omegaconf import open_dict

from rlboot.specs import events
from rlboot.specs.events import Halted, Listening, emit, has_notice
from rlboot.specs.settings import Settings
from rlboot.util.console import say_now
from rlboot.util.wording import gist
from rltrain.optional import warn_on_error
from rltrain.verl.backends.base import saves_later
from rltrain.verl.checkpoints import disk, keeper
from rltrain.verl.nodes import Nodes

_POLL_SECONDS = 0.2


def is_wanted(config: Any) -> bool:
    is_followed = events.VARIABLE in os.environ and "notice" not in Settings.read(os.environ).skip
    return is_followed and config.trainer.save_freq > 0 and not saves_later(config)


class Listener:
    """Make it in the trainer's thread, when the first step begins."""

    def __init__(self, trainer: Any, *, saves_at_once: bool = True) -> None:
        self._trainer, self._folder = trainer, Path(trainer.config.trainer.default_local_dir).absolute()
        self._step = self._saved = int(trainer.global_steps) - 1
        self._data, self._kept = None, keeper.kept(trainer.config.trainer)
        self._turn = threading.Lock()  # the trainer's, except while it waits for the engines
        self._turn.acquire()
        threading.Thread(target=self._listen, args=[Listening(saves_at_once=saves_at_once)], daemon=True).start()

    @property
    def has_saved(self) -> bool:
        return self._step <= self._saved

    def finished(self, step: int, data: Any) -> None:
        """`data` is the loader's state after that step."""
        self._step, self._data = step, data
        if step > self._saved and disk.tracker(self._folder) == step and step in disk.finished_steps(self._folder):
            self._announce()  # verl has just saved it

    def begin_waiting(self) -> None:
        self._turn.release()

    def end_waiting(self) -> None:
        self._turn.acquire()

    def heed(self, *, engines_are_awake: bool) -> None:
        if has_notice():
            self._halt(engines_are_awake)

    def save(self, *, engines_are_awake: bool = False) -> None:
        if self.has_saved:
            return
        say_now(f"saving step {self._step}, since the job is being stopped")
        if engines_are_awake:
            with warn_on_error("free the engines' memory before the save"):
                self._trainer.checkpoint_manager.abort_replicas()
                self._trainer.checkpoint_manager.sleep_replicas()
        _spare_the_only_checkpoint(self._trainer.config.trainer)
        as_it_was = copy.copy(self._trainer)
        as_it_was.global_steps, as_it_was.train_dataloader = self._step, SimpleNamespace(state_dict=lambda: self._data)
        as_it_was._save_checkpoint()
        self._announce()

    def end(self) -> None:
        _tell(Listening(is_on=False))

    def _listen(self, offer: Listening) -> None:
        _tell(offer)
        while not has_notice():
            time.sleep(_POLL_SECONDS)
        self._trainer.config.trainer.test_freq = -1
        self._turn.acquire()
        self._halt(engines_are_awake=True)

    def _halt(self, engines_are_awake: bool) -> NoReturn:
        halted = Halted()
        try:
            self.save(engines_are_awake=engines_are_awake)
            if self._step in disk.steps(self._folder):
                self._announce()  # the uploaders may have left it out
        except Exception as error:
            halted = Halted(gist(error))
        _tell(halted)
        while True:
            time.sleep(60)

    def _announce(self) -> None:
        self._saved = self._step
        with warn_on_error("reach the nodes after a save"):
            keeper.announce(
                Nodes(), disk.step_folder(self._folder, self._step), self._step, self._kept, is_last=has_notice()
            )


def _spare_the_only_checkpoint(settings: Any) -> None:
    """With a limit of 1, verl deletes it before the new one is complete, and this save may be cut short."""
    if 1 in keeper.limits_of(settings).values():
        with open_dict(settings):
            settings.update(
                max_actor_ckpt_to_keep=None, max_critic_ckpt_to_keep=None, remove_previous_ckpt_in_save=False
            )


def _tell(event: events.Event) -> None:
    with warn_on_error("reach rlboot on every node"):
        Nodes().each(emit, event)

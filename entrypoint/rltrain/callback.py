"""The launcher's work, from inside any Hydra main that has verl's settings. verl/search_path.py installs it."""

import atexit
import builtins
import inspect
import os
import sys
import threading
import time
import tokenize
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback as HydraCallback
from omegaconf import OmegaConf

from rlboot.specs.events import Exited, NotExported, Started, emit
from rltrain import launcher
from rltrain.hook import LAUNCHED
from rltrain.plan import Plan
from rltrain.verl.config_keys import ROLLOUT
from rltrain.verl.mains import Main
from rltrain.verl.planner import VerlPlanner
from rltrain.verl.search_path import folder_of

_FOLDER_FLAGS = {"main": "--config-path", "command-line": "--config-dir"}  # by Hydra's names for their providers
_DO_NOT_TRAIN = ("verl.trainer.main_generation_server",)


class Callback(HydraCallback):
    def __init__(self) -> None:
        self._plan: Plan | None = None  # while the main runs
        self._exit_code: int | None = None  # the last that it gave to sys.exit
        self._surely_trains = True

    def on_run_start(self, config: Any, config_name: str | None = None, **_unused: object) -> None:
        if not (main := _main_to_follow(config)):
            return
        from rltrain.verl.config import apply_overrides

        arguments = _arguments(config, config_name)
        os.environ[LAUNCHED] = "1"
        emit(Started(os.getpid()))
        plan = launcher.prepare(VerlPlanner(main), main.name, arguments)
        if (exit_code := launcher.announce(plan)) is not None:
            emit(Exited(os.getpid(), exit_code, time.time()))
            sys.exit(exit_code)
        apply_overrides(plan.arguments[len(arguments) :], config)
        self._plan, self._surely_trains = plan, main.surely_trains
        sys.exit = builtins.exit = builtins.quit = self._noticing(sys.exit)
        atexit.register(self._at_exit)
        threading.Thread(target=plan.watch, daemon=True).start()

    def on_multirun_start(self, config: Any, **_unused: object) -> None:
        if _main_to_follow(config):
            plan = VerlPlanner().as_written(["--multirun"], "rlboot does not follow Hydra's --multirun")
            if (exit_code := launcher.announce(plan)) is not None:
                sys.exit(exit_code)

    def on_job_end(self, config: Any, job_return: Any, **_unused: object) -> None:
        has_finished = job_return.status == JobStatus.COMPLETED
        if (exit_code := self._end(0 if has_finished else 1)) and has_finished:
            sys.exit(exit_code)

    def _at_exit(self) -> None:
        if self._plan and self._exit_code is None and not hasattr(sys, "last_value"):  # `raise SystemExit`
            reason = "the main raised SystemExit, so rlboot cannot tell whether it failed"
            unseen = NotExported(reason, "Return from it, or call sys.exit.", was_due=self._surely_trains)
            self._plan, self._exit_code = replace(self._plan, export=unseen), 0
        self._end(1 if self._exit_code is None else self._exit_code)

    def _end(self, exit_code: int) -> int:
        plan, self._plan = self._plan, None
        if plan:
            exit_code = exit_code or launcher.export(plan)
            emit(Exited(os.getpid(), exit_code, time.time(), self._surely_trains))
            os.environ.pop(LAUNCHED, None)
        return exit_code

    def _noticing(self, leave: Callable[[Any], NoReturn]) -> Any:
        """Hydra calls no callback for a main that ends with sys.exit, and by `atexit` no export can start threads."""

        def leave_noticed(code: Any = None) -> NoReturn:
            if threading.current_thread() is threading.main_thread():
                self._exit_code = code if isinstance(code, int) else int(code is not None)
                code = code if self._exit_code else self._end(0) or code
            leave(code)

        return leave_noticed


def _main_to_follow(config: Any) -> Main | None:
    if "actor_rollout_ref" not in config or "trainer" not in config:
        return None
    frames = (frame.frame.f_locals for frame in inspect.stack(context=0))
    function = next((names["task_function"] for names in frames if "task_function" in names), None)
    module = getattr(inspect.unwrap(function), "__globals__", {}) if function else {}  # under runpy, it is no module's
    name, source = module["__spec__"].name if module.get("__spec__") else sys.argv[0], ""
    with suppress(OSError, KeyError, SyntaxError), tokenize.open(module["__file__"]) as file:
        source = file.read()
    main = Main(name, source)
    is_set_up_to_train = OmegaConf.select(config, f"{ROLLOUT}.name") or any(
        each.lstrip("+").startswith(("actor_rollout_ref.", "trainer.nnodes")) for each in config.hydra.overrides.task
    )
    return main if name not in _DO_NOT_TRAIN and (main.surely_trains or is_set_up_to_train) else None


def _arguments(config: Any, name: str | None) -> list[str]:
    """The command line with which verl's own main would have these settings."""
    sources = [each for each in config.hydra.runtime.config_sources if each.provider in _FOLDER_FLAGS]
    flags = [f"{_FOLDER_FLAGS[each.provider]}={folder_of(f'{each.schema}://{each.path}')}" for each in sources]
    overrides = config.hydra.overrides
    return [f"--config-name={name}", *flags, *overrides.hydra, *overrides.task]

"""Ray's workers descend from daemons that started before the script did. This gives them what it has set since.

Ray puts a runtime env's `env_vars` on command lines and in its logs. So only what a process must start with goes there.
The rest may be secret, and travels inside a setup hook, which Ray keeps in the head's memory.
"""

import inspect
import logging
import os
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlboot.specs.script import Start
from rltrain.forks.stub import FORKED_DRIVER, STUB
from rltrain.script import notes
from rltrain.script.exports import SEARCH_PATHS, Exports

USERS_HOOK = "RLBOOT_USERS_RUNTIME_ENV_HOOK"
_SETUP_HOOK = "worker_process_setup_hook"
_UPLOADED_SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"  # where Ray has noted a submitted job's
_READ_AT_START = re.compile(
    r"PATH|PYTHON[A-Z]+|LD_(LIBRARY_PATH|PRELOAD)|GLIBC_TUNABLES|MALLOC_\w+|OMP_\w+|\w+_NUM_THREADS|LANG|LC_[A-Z]+|TZ"
)


def runtime_env(given: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """RAY_RUNTIME_ENV_HOOK, which `ray.init` calls."""
    if users := os.environ.get(USERS_HOOK):
        given = pkgutil.resolve_name(users)(given)
    try:
        start = Start.load()
        exports = Exports.since(start)
    except (OSError, KeyError) as error:
        notes.once(f"warning: Ray's workers do not get the script's variables: {error}")
        return given
    own = dict(given or _of_the_job_config())
    own_variables = dict(own.get("env_vars") or {})
    values = {name: value for name, value in exports.values.items() if name not in own_variables}
    folder = None if own.get("working_dir") else exports.folder
    if logging.getLogger("ray").isEnabledFor(logging.INFO):  # the launcher's own connections are quiet
        _announce(values, folder, exports.withheld)
    # The fork server has then seen the script's exports. What a setup hook of the user's will set, nobody knows.
    if is_forked := STUB in os.environ and not own.get(_SETUP_HOOK):
        own_variables[FORKED_DRIVER] = str(Path.cwd())
    if not (values or folder or is_forked):
        return given

    early = {name: value for name, value in values.items() if value is not None and _READ_AT_START.fullmatch(name)}
    for name in values.keys() & SEARCH_PATHS:
        early[name] = _search_path(name, values[name], start, is_relative_to_here=not own.get("working_dir"))
    late = {name: value for name, value in values.items() if name not in early}
    if late or folder:
        own_variables.pop(_UPLOADED_SETUP_HOOK, None)
        own[_SETUP_HOOK] = _setup_hook(late, folder, own.get(_SETUP_HOOK))
    return {**own, "env_vars": {**early, **own_variables}}


def _of_the_job_config() -> Mapping[str, Any]:
    """With `ray.init(job_config=…)`, Ray hides that runtime env from its hook, and replaces it with the hook's."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "init":
        frame = frame.f_back
    return getattr(frame and frame.f_locals.get("job_config"), "runtime_env", None) or {}


def _search_path(name: str, value: str | None, start: Start, *, is_relative_to_here: bool) -> str:
    """What the script added to the head's value is added to each node's own, which Ray puts in place of ${NAME}."""
    if not value:
        return ""
    if before := start.env.get(name):
        value = f":{value}:".replace(f":{before}:", f":${{{name}}}:")[1:-1]
    if name == "PYTHONPATH" and is_relative_to_here:  # Python resolves it before the worker has changed its folder
        return ":".join(entry if entry.startswith("$") else str(Path(entry).absolute()) for entry in value.split(":"))
    return value


def _setup_hook(
    values: Mapping[str, str | None], folder: str | None, users: Callable[[], object] | str | None
) -> Callable[[], None]:
    """It is pickled whole, and uses only the standard library: a borrowed cluster's nodes may not have rltrain."""

    def apply_the_scripts_exports() -> None:
        # Where a worker differs from its raylet, Ray or the task's own runtime env has spoken, and that wins.
        raylet, inherited = Path("/proc", os.environ.get("RAY_RAYLET_PID") or str(os.getppid())), {}
        with suppress(OSError):
            entries = (entry.partition("=") for entry in os.fsdecode((raylet / "environ").read_bytes()).split("\0"))
            inherited = {name: value for name, _, value in entries}
        for name, value in values.items():
            if os.environ.get(name) == inherited.get(name):
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})
        with suppress(OSError):
            if folder and Path.cwd().samefile(raylet / "cwd"):
                Path(folder).mkdir(parents=True, exist_ok=True)
                os.chdir(folder)
                os.environ["PWD"] = folder
        if users:
            (pkgutil.resolve_name(users) if isinstance(users, str) else users)()

    return apply_the_scripts_exports


def _announce(values: Mapping[str, str | None], folder: str | None, withheld: list[str]) -> None:
    passed = [name if value is not None else f"{name} (unset)" for name, value in values.items()]
    passed += [f"the working folder {folder}"] if folder else []
    sentences = [f"Ray's workers get from the script: {', '.join(passed)}."] if passed else []
    sentences += [f"On each node, Ray's workers keep their own {', '.join(withheld)}."] if withheld else []
    if sentences:
        notes.once(" ".join(sentences))

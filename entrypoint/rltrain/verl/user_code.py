"""The user's code that verl will load, found by following its imports as text. None of it is run."""

import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from rltrain.verl.config_keys import REWARD, ROLLOUT
from rltrain.verl.run import VerlRun

RUNTIME_ENV = "ray_kwargs.ray_init.runtime_env"
# verl looks for these in the working folder, then beside its own package, and then inside it.
CONFIG_FILES = tuple(
    f"{ROLLOUT}.{key}"
    for key in (
        "multi_turn.tool_config_path",
        "multi_turn.function_tool_path",
        "agent.agent_loop_config_path",
        "router_config_path",
    )
)
_CODE_FILES = ("data.custom_cls.path", "reward.reward_manager.module.path", "trainer.v1.sampler.custom_sampler.path")
_NAMES_A_MODULE = ("_class", "_target_", "external_lib", "_module", "VERL_USE_EXTERNAL_MODULES", "setup_hook")
_IMPORT = re.compile(
    r"""(?:^|[;:])[ \t]*(?:from (\w+)[\w.]* import|import ([\w., ]+))|(?:_target_|class_name|_class): *["']?(\w+)\.""",
    re.MULTILINE,
)
_HIDDEN_IMPORT = re.compile(r"import_module|__import__|exec_module|import_external_libs|load_extern_|runpy")
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))


class UnreadableError(Exception):
    """Its argument names code that verl will load, and that cannot be followed."""


def is_installed(path: Path) -> bool:
    return any(path.resolve().is_relative_to(Path(folder).resolve()) for folder in _INSTALLED)


def locate(run: VerlRun, key: str) -> str:
    """The file that a setting names, as verl will find it."""
    name = str(run.config[key]).removeprefix("file://")
    is_searched = key in CONFIG_FILES and not run.cluster.path(name).exists()
    folders = (run.verl.folder.parent, run.verl.folder) if is_searched else ()
    return next((str(folder / name) for folder in folders if (folder / name).exists()), name)


def sources(run: VerlRun) -> Iterator[tuple[Path, str]]:
    """Whole packages, with their text. An installed library's file counts only if it imports verl."""
    pending, seen = list(_roots(run)), set()
    while pending:
        if (root := pending.pop()) in seen:
            continue
        seen.add(root)
        is_library = is_installed(root)
        for path in root.rglob("*.py") if root.is_dir() else [root]:
            text = path.read_text(errors="replace")
            if is_library and not ("verl" in text and re.search(r"(from|import) verl\b", text)):
                continue
            yield path, text
            if _HIDDEN_IMPORT.search(text):
                raise UnreadableError(f"what {path} imports")
            for module in re.findall(r"(?:^|,) *(\w+)", ",".join(map("".join, _IMPORT.findall(text)))):
                found = _package(module, path.parent)
                if found is None and "sys.path" in text:
                    raise UnreadableError(module)
                pending += found or ()


def _roots(run: VerlRun) -> Iterator[Path]:
    config = run.config
    modules = [
        run.cluster.env.get("VERL_USE_EXTERNAL_MODULES"),
        *(each.module for each in entry_points(group="verl.plugins")),
    ]
    modules += [config[key] for key in config.keys() if key.endswith(_NAMES_A_MODULE)]  # noqa: SIM118
    for key in (key for key in (*CONFIG_FILES, *_CODE_FILES, f"{REWARD}.path") if config[key]):
        if (name := locate(run, key)).startswith("pkg://"):
            modules.append(name.removeprefix("pkg://").replace("/", "."))
        elif run.cluster.path(name).is_file():
            yield run.cluster.path(name)
        elif key != f"{REWARD}.path":  # verl has looked every name up elsewhere by the time that it loads the reward
            raise UnreadableError(name)
    if run.main:
        main = sys.modules["__main__"]
        modules.append(main.__package__)
        yield from (path for path in [Path(main.__file__ or "")] if not path.is_relative_to(run.verl.folder))
    for module in re.findall(r"(\w+)[\w.]*", " ".join(str(each) for each in modules if each)):
        if (found := _package(module, run.cluster.path("."))) is None:
            raise UnreadableError(module)
        yield from found


def _package(name: str, beside: Path) -> list[Path] | None:
    """The folders or the file of a top-level module, or None if there is none."""
    if name in ("verl", "rltrain", "rlboot", "__main__", *sys.stdlib_module_names):
        return []
    spec = PathFinder.find_spec(name, [*sys.path, str(beside)]) or (None if name in sys.modules else find_spec(name))
    return [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]] if spec else None

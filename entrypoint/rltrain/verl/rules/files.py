"""Whether a path is on the nodes that will read it."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rlboot.util.wording import listing
from rltrain.verl import datasets, user_code
from rltrain.verl.config_keys import ROLLOUT
from rltrain.verl.run import VerlRun

_BRINGS_CODE = ("working_dir", "py_modules", "py_executable", "pip", "uv", "conda")


def supplier(run: VerlRun) -> str | None:
    """What may bring a file or a package that is missing now."""
    keys = (f"{user_code.RUNTIME_ENV}.{name}" for name in _BRINGS_CODE)
    return run.cluster.supplier or next((key for key in keys if run.config[key]), None)


def has_code(run: VerlRun) -> bool:
    """A working folder with none is one that the platform may fill."""
    return any(run.cluster.path(".").rglob("*.py"))


def not_in_image(key: str, name: str) -> Finding:
    return Finding(NOT_CHECKED, f"{key}={name} is not in the image. If the platform mounts it, pass `-v` to check it.")


def missing(run: VerlRun, key: str, name: str, *, read_by_every_rank: bool = False) -> Iterator[Finding]:
    """Before the job runs, a path that is not here may be one that the platform will mount."""
    nodes, path = run.cluster.nodes, run.cluster.path(name)
    if "://" in name:
        yield Finding(NOT_CHECKED, f"{key}={name} is a URL, which rlboot does not fetch.")
    elif not (nodes or datasets.matches(path)):
        yield _absent_under_check(run, key, name)
    elif nodes and (lacking := [node for node, found in nodes.each(datasets.matches, path).items() if not found]):
        is_nowhere = len(lacking) == len(nodes.all)
        hits_a_rank = read_by_every_rank and run.nodes >= len(nodes.with_gpus) and any(node.gpus for node in lacking)
        where = "on any node" if is_nowhere else f"on {listing([node.address for node in lacking])}"
        given = f"{key}={name}" + ("" if run.config.is_set(key) else ", verl's default,")
        fix = f"Bake it in, or mount it on every node. A relative path starts from {nodes.working_folder}."
        # Ray sends a job's own working folder along with it.
        is_certain = (is_nowhere or hits_a_rank) and not run.config["ray_kwargs.ray_init.runtime_env.working_dir"]
        yield problem(f"{given} is not {where}.", fix, "missing-file", is_certain=is_certain)


def _absent_under_check(run: VerlRun, key: str, name: str) -> Finding:
    folder = Path.cwd()
    if name.startswith("~") and os.path.exists(meant := os.path.expanduser(name)):  # noqa: PTH110, PTH111
        return problem(f"{key}={name} starts with ~, which verl does not expand.", f"Write {meant}", "missing-file")
    if bringer := supplier(run):
        return Finding(NOT_CHECKED, f"{key}={name} is not in the image, but {bringer} may bring it.")
    # A link, or .., may lead out of the code to a mount. An empty name is a variable that the platform may set.
    is_in_the_code = name[:1] not in ("", "/", "~") and (folder / name).resolve().is_relative_to(folder)
    if not (is_in_the_code and folder != folder.parent and has_code(run)):
        return not_in_image(key, name)
    fix = "Correct the path, or bake the file in with `rlbake build --src`. If the platform mounts it, pass `-v`."
    return problem(f"{key}={name} is not in {folder}, where a relative path starts.", fix, "missing-file")


def _code_and_configs(run: VerlRun) -> Iterator[Finding]:
    """The data, the models and the reward have rules of their own."""
    config, sampler = run.config, "trainer.v1.sampler.custom_sampler"
    is_read = dict.fromkeys(user_code.CONFIG_FILES, not config[f"{ROLLOUT}.agent.agent_loop_manager_class"]) | {
        "data.custom_cls.path": True,
        "reward.reward_manager.module.path": config["reward.reward_manager.source"] == "importlib",
        f"{sampler}.path": config["trainer.use_v1"] and config[f"{sampler}.name"],
    }
    for key in (key for key in is_read if is_read[key] and config[key]):
        if not (name := user_code.locate(run, key)).startswith("pkg://"):
            yield from missing(run, key, name)


RULES = (_code_and_configs,)

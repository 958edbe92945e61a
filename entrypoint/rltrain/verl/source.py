"""Read the source of the verl that the trainer will use, without importing it: that would import torch."""

import ast
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

SUPPORTED_VERSION = "0.9.1"  # the version whose source the rules come from
_CONFIG_CLASSES = ("base_config.py", "workers/config/*.py")


def is_installed(module: str) -> bool:
    """Unlike `find_spec`, this does not import a submodule's package."""
    package, _, part = module.partition(".")
    spec = find_spec(package)
    return bool(spec and (not part or PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))))


@dataclass(frozen=True)
class Verl:
    folder: Path

    @classmethod
    def locate(cls, program: str) -> "Verl":
        """`program` is the main's module, or its file."""
        if (file := Path(program).resolve()).match("verl/trainer/main_ppo.py"):
            return cls(file.parents[1])
        if not ((package := find_spec("verl")) and package.origin):
            raise ModuleNotFoundError("verl is not installed")
        return cls(Path(package.origin).parent)

    @cached_property
    def version(self) -> str:
        return (self.folder / "version/version").read_text().strip()

    @property
    def has_known_checkpoints(self) -> bool:
        """Whether FSDP's are laid out as rlboot knows them. A fork's version number says little."""
        return self._mentions("utils/checkpoint/fsdp_checkpoint_manager.py", "extra_state_world_size_")

    @property
    def has_megatron_manifest(self) -> bool:
        """Whether Megatron's have a folder for each kind of state, as they do since version 2 of their manifest."""
        return self._mentions("utils/checkpoint/megatron_checkpoint_manager.py", "MANIFEST_SCHEMA_VERSION = 2")

    @property
    def has_a_merger(self) -> bool:
        return (self.folder / "model_merger/__main__.py").exists()

    @property
    def merger_trusts_code_if_asked(self) -> bool:
        return self._mentions("model_merger/base_model_merger.py", "--trust-remote-code")

    @property
    def has_platforms(self) -> bool:
        """A rehearsal adds the CPU as one."""
        return (self.folder / "plugin/platform").is_dir()

    def fields_of(self, name: str) -> set[str] | None:
        """The fields of one of verl's configuration classes, or None if they are unknown."""
        if not (definition := self._classes.get(name)):
            return None
        fields = {ast.unparse(line.target) for line in definition.body if isinstance(line, ast.AnnAssign)}
        for base in definition.bases if name != "BaseConfig" else ():
            if (inherited := self.fields_of(ast.unparse(base))) is None:
                return None
            fields |= inherited
        return fields

    def has_reward_for(self, data_source: str) -> bool:
        return not isinstance(self._reward_branch(data_source), ast.Raise)

    def reward_module_for(self, data_source: str) -> str | None:
        """Its name in verl/utils/reward_score."""
        branch = self._reward_branch(data_source)
        first = branch.body[0] if isinstance(branch, ast.If) else None
        return first.names[0].name if isinstance(first, ast.ImportFrom) else None

    def _mentions(self, file: str, text: str) -> bool:
        return (path := self.folder / file).exists() and text.encode() in path.read_bytes()

    def _reward_branch(self, data_source: str) -> ast.stmt:
        """verl's own reward function is a chain of `if`, which ends in `raise`."""
        branch: ast.stmt = self._first_reward_branch
        while isinstance(branch, ast.If) and branch.orelse:
            if eval(
                compile(ast.Expression(branch.test), "default_compute_score", "eval"), {"data_source": data_source}
            ):
                break
            branch = branch.orelse[0]
        return branch

    @cached_property
    def _classes(self) -> dict[str, ast.ClassDef]:
        trees = [ast.parse(path.read_bytes()) for pattern in _CONFIG_CLASSES for path in self.folder.glob(pattern)]
        return {node.name: node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}

    @cached_property
    def _first_reward_branch(self) -> ast.If:
        module = ast.parse((self.folder / "utils/reward_score/__init__.py").read_bytes())
        functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        return next(line for line in functions["default_compute_score"].body if isinstance(line, ast.If))

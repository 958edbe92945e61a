"""A Hydra main with verl's settings, and what its source shows of how it uses them."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property

_ASSIGNED = re.compile(r"\b(?:config|cfg)\.(\w+\.[\w.]+) [-+*/]*= |OmegaConf\.update\(\w+, '([\w.]+)")


@dataclass(frozen=True)
class Main:
    name: str
    source: str

    @property
    def has_own_loop(self) -> bool:
        """Whether it trains with anything but verl's task runner, or a subclass of that."""
        return not self.mentions("TaskRunnerV1")

    @property
    def surely_trains(self) -> bool:
        return self.mentions(r"run_ppo|\w*TaskRunner\w*|\w+Trainer")

    @cached_property
    def assigned_keys(self) -> set[str]:
        """The settings that it changes itself, after rlboot has seen them."""
        return {dotted or updated for dotted, updated in _ASSIGNED.findall(self._code)}

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(rf"\b({pattern})\b", self._code))

    @cached_property
    def _code(self) -> str:
        """Without comments, and with one way to write each thing."""
        return ast.unparse(ast.parse(self.source))

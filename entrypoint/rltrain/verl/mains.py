"""A Hydra main with verl's settings, and what its source shows of how it uses them."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property

_HYDRAS_FUNCTION = re.compile(r"^@hydra\.main.*\ndef \w+\((\w+).*((?:\n .*|\n$)*)", re.MULTILINE)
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

    @property
    def surely_saves(self) -> bool:
        """As its settings say."""
        may_not_save = self.replaces_the_settings or self.assigns_a_key_in("trainer.save_freq trainer.val_only")
        return self.surely_trains and not may_not_save

    @property
    def replaces_the_settings(self) -> bool:
        return any(
            re.search(rf" {name}( = (?!migrate_legacy_reward_impl)|\.merge_with\()", body)
            for name, body in _HYDRAS_FUNCTION.findall(self._code)
        )

    def assigns_a_key_in(self, text: str) -> bool:
        """It does so after rlboot has seen the settings."""
        return any((dotted or updated) in text for dotted, updated in _ASSIGNED.findall(self._code))

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(rf"\b({pattern})\b", self._code))

    @cached_property
    def _code(self) -> str:
        """Without comments, and with one way to write each thing."""
        return ast.unparse(ast.parse(self.source))

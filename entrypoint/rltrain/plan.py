"""What the launcher needs from each kind of trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from rlboot.specs.events import Exported, NotExported
from rlboot.specs.findings import Finding


class Exporter(Protocol):
    def run(self) -> Exported | NotExported:
        """After the trainer has exited 0."""


@dataclass(frozen=True)
class Plan:
    arguments: Sequence[str]
    findings: tuple[Finding, ...] = ()
    export: Exporter | NotExported | None = None  # None where the launcher has no say in the model
    is_checked: bool = True
    reports_saves: bool = False
    watch: Callable[[], None] | None = None  # for a thread of the launcher or of a main, during the training

    @property
    def settings(self) -> dict[str, str]:
        """From Hydra's `name=value`, and from flags. Of two for one name, the later wins."""
        found, flag = {}, None
        for word in self.arguments:
            name, equals, value = word.lstrip("+-").partition("=")
            if flag and not word.startswith("--"):
                found[flag], flag = word, None
            elif equals or word.startswith("--"):
                found[name], flag = (value, None) if equals else ("true", name)
        return found


class Planner(Protocol):
    def only_prints(self, arguments: Sequence[str]) -> bool:
        """Whether the trainer would show its help or its settings, and not train."""

    def plan(self, program: str, arguments: Sequence[str]) -> Plan:
        """Check the arguments, and add those that are missing. `program` is the trainer's module or file."""

    def as_written(self, arguments: Sequence[str], reason: str) -> Plan:
        """The plan when `plan` has raised: where rlboot is not sure, the job runs."""

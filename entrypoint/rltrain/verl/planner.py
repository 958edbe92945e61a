"""The launcher's planner for verl."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rlboot.specs.events import NotExported
from rlboot.specs.findings import NOT_CHECKED, WARNING, Finding, refusal
from rlboot.specs.settings import Settings
from rltrain.plan import Plan
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.mains import Main
from rltrain.verl.nodes import Nodes
from rltrain.verl.source import SUPPORTED_VERSION, Verl

_PRINTING_FLAGS = ("--cfg", "-c", "--help", "-h", "--hydra-help", "--info", "-i", "--version", "--shell-completion")
# With any of these, no model is due.
_WANTS_NO_MODEL = re.compile(r"trainer\.(save_freq=(-\d+|0)|val_only=true)|--multirun|-m", re.IGNORECASE)


class VerlPlanner:
    def __init__(self, main: Main | None = None) -> None:
        self._main = main
        self._verl: Verl | None = None

    def only_prints(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in _PRINTING_FLAGS for word in arguments)

    def plan(self, program: str, arguments: Sequence[str]) -> Plan:
        verl = self._verl = Verl.locate(program)
        from rltrain.verl import plan  # it needs Hydra, which an image for another trainer lacks
        from rltrain.verl.rules import own_verl

        if "RLBOOT_CHECK" in os.environ:
            cluster = ClusterView.simulated(os.environ)
            found = () if "imports" in cluster.skip else own_verl.problems(verl, cluster, program, arguments)
            imports = tuple(replace(finding, check="imports") for finding in found)
            made = (
                Plan(arguments, is_checked=False)
                if refusal(imports)
                else plan.make(arguments, verl, cluster, self._main)
            )
            return replace(made, findings=(*imports, *made.findings))
        with Nodes.connected() as nodes:
            return plan.make(arguments, verl, ClusterView.real(nodes, os.environ), self._main)

    def as_written(self, arguments: Sequence[str], reason: str) -> Plan:
        kind = NOT_CHECKED if "RLBOOT_CHECK" in os.environ else WARNING
        outcome = "The trainer runs with its arguments unchanged, and no model is exported."
        no_model = NotExported(
            f"rlboot could not prepare the launch ({reason})",
            "Any checkpoints are where the trainer saved them. RLBOOT_SKIP=export accepts a job with no model.",
            was_due=self._is_model_due(arguments),
        )
        finding = Finding(kind, f"Could not prepare the launch. {reason}", outcome)
        return Plan(arguments, (finding,), no_model, is_checked=False)

    def _is_model_due(self, arguments: Sequence[str]) -> bool:
        last = {word.lstrip("+").partition("=")[0]: word.lstrip("+") for word in arguments}  # the last value wins
        if "export" in Settings.read(os.environ).skip or any(map(_WANTS_NO_MODEL.fullmatch, last.values())):
            return False
        if self._main and not self._main.surely_saves:
            return False
        with suppress(OSError):
            return self._verl is not None and self._verl.version == SUPPORTED_VERSION
        return False

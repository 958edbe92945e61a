"""verl, as the launcher sees it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from rlboot.specs.events import NotExported
from rlboot.specs.findings import NOT_CHECKED, WARNING, Finding
from rlboot.specs.settings import Settings
from rltrain.plan import Plan
from rltrain.verl.nodes import Nodes
from rltrain.verl.place import Place
from rltrain.verl.source import READ, Verl

_PRINTING_FLAGS = ("--cfg", "-c", "--help", "-h", "--hydra-help", "--info", "-i", "--version", "--shell-completion")
# With any of these, rlboot promises no model.
_WANTS_NO_MODEL = re.compile(r"\+*trainer\.(save_freq=(-\d+|0)|val_only=true)|--multirun|-m", re.IGNORECASE)


class VerlPlanner:
    def __init__(self) -> None:
        self._verl: Verl | None = None

    def only_prints(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in _PRINTING_FLAGS for word in arguments)

    def plan(self, program: str, arguments: Sequence[str]) -> Plan:
        verl = self._verl = Verl.behind(program)
        from rltrain.verl import plan  # it needs Hydra, which an image for another trainer lacks

        if "RLBOOT_CHECK" in os.environ:
            return plan.make(arguments, verl, Place.imagined(os.environ))
        with Nodes.connected() as nodes:
            return plan.make(arguments, verl, Place.real(nodes, os.environ))

    def as_written(self, arguments: Sequence[str], reason: str) -> Plan:
        kind = NOT_CHECKED if "RLBOOT_CHECK" in os.environ else WARNING
        sequel = "The trainer runs as it was written, and no model is exported."
        no_model = NotExported(
            f"rlboot could not prepare the launch ({reason})",
            "Any checkpoints are where the trainer saved them. RLBOOT_SKIP=export accepts a job with no model.",
            was_due=self._promises_a_model(arguments),
        )
        finding = Finding(kind, f"Could not prepare the launch. {reason}", sequel)
        return Plan(arguments, (finding,), no_model, is_checked=False)

    def _promises_a_model(self, arguments: Sequence[str]) -> bool:
        if "export" in Settings.read(os.environ).skip or any(map(_WANTS_NO_MODEL.fullmatch, arguments)):
            return False
        with suppress(OSError):
            return self._verl is not None and self._verl.version == READ
        return False

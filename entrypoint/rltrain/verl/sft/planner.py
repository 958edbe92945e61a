"""The launcher's planner for SFT. The process that it starts is torchrun, whose arguments end with the trainer's."""

from collections.abc import Sequence

from rlboot.specs.events import NotExported
from rlboot.specs.findings import NOT_CHECKED, Finding
from rltrain.plan import Plan
from rltrain.verl.planner import VerlPlanner


class SftPlanner:
    def only_prints(self, arguments: Sequence[str]) -> bool:
        return VerlPlanner().only_prints(arguments)

    def plan(self, program: str, arguments: Sequence[str]) -> Plan:
        from rltrain.verl.sft import plan  # it needs Hydra, which an image for another trainer lacks

        return plan.make(arguments)

    def as_written(self, arguments: Sequence[str], reason: str) -> Plan:
        finding = Finding(
            NOT_CHECKED, f"Could not prepare the launch. {reason}", "SFT runs with its arguments unchanged."
        )
        return Plan(arguments, (finding,), NotExported(f"rlboot could not prepare the launch ({reason})"), False)

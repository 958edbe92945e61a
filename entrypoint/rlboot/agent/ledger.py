"""The head's record of all attempts: their steps, which of those were kept, and whether to try again."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rlboot.specs.events import History
from rlboot.specs.report import AttemptRecord, Report, Step
from rlboot.specs.verdict import Outcome, Verdict

# The causes that are no mistake of the job's, apart from all that `lost` covers.
_PASSING = (
    *("stalled", "reward-blocked", "not-formed", "node-lost", "gpu-hardware", "fabric-error", "collective-timeout"),
    *("port-in-use", "jit-race", "server-unreachable"),
)


@dataclass(frozen=True)
class _Fault:
    cause: str | None
    step: int | None  # the last that was finished. None if that says nothing of the fault.


class Ledger:
    def __init__(self) -> None:
        self._records: list[AttemptRecord] = []
        self._steps: dict[int, Step] = {}
        self._kept: dict[int, tuple[int, float]] = {}  # for each step: the attempt that ran it, and its seconds
        self._faults: list[_Fault] = []
        self._last_ended = time.monotonic()

    def add(self, report: Report, step_seconds: Mapping[int, float], history: History) -> Report:
        """From one attempt's report to that of the whole job."""
        verdict, numbers = report.verdict, [step.step for step in report.metrics]
        began, self._last_ended = self._last_ended, time.monotonic()
        first, last = min(numbers, default=None), max(numbers, default=None)
        if first is not None:  # whatever came after the step that it began from had been lost
            self._kept = {step: each for step, each in self._kept.items() if step < first}
        self._kept |= {step: (len(self._records), seconds) for step, seconds in step_seconds.items()}
        self._steps |= {step.step: step for step in report.metrics}
        self._faults.append(_Fault(verdict.cause, _position(verdict, last, history)))
        seconds = round(self._last_ended - began, 3)
        self._records.append(AttemptRecord(report.nodes, verdict.outcome, verdict.cause, first, last, seconds, 0))
        return self._whole(report)

    def objection_to_a_restart(self, verdict: Verdict) -> str | None:
        """About the attempt that was added last."""
        if not (verdict.outcome == Outcome.LOST.label or verdict.cause in _PASSING):
            return "It was not tried again, since the same would happen."
        if (fault := self._faults[-1]).step is not None and self._faults[-2:-1] == [fault]:
            where = f"after step {fault.step}" if fault.step else "before its first step"
            return f"It was not tried again, since that has now happened twice {where}."
        return None

    def _whole(self, report: Report) -> Report:
        kept = [0.0] * len(self._records)
        for step, (attempt, seconds) in self._kept.items():
            if not report.verdict.exit_code or step <= (report.saved_step or 0):
                kept[attempt] += seconds
        records = [replace(each, kept_seconds=round(own, 3)) for each, own in zip(self._records, kept, strict=True)]
        seconds = sum(each.seconds for each in records)
        return replace(
            report,
            metrics=tuple(step for _number, step in sorted(self._steps.items())),
            attempts=tuple(records),
            goodput=round(sum(kept) / seconds, 3) if self._kept and seconds else None,
        )


def _position(verdict: Verdict, last_step: int | None, history: History) -> int | None:
    """Losing a node twice during the start is bad luck, and of an unknown job without steps nothing can be said."""
    was_under_way = history.has_begun_training or (history.checked and verdict.outcome != Outcome.LOST.label)
    if last_step is None and was_under_way:
        return history.saved.step if history.saved else 0
    return last_step

"""Where a run's time went: by phase, and within a step."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rlbake.console import duration
from rlbake.report.runs import Run
from rlboot.specs.metrics import NAMES

# verl's timers that follow one another within timing_s/step. The others overlap these, or are not times of a part.
_PARTS = {
    "gen": "generation",
    "reward": "reward",
    "old_log_prob": "old log-probs",
    "ref": "reference log-probs",
    "RefPolicy": "reference log-probs",
    "values": "values",
    "adv": "advantages",
    "update_critic": "critic update",
    "update_actor": "actor update",
    "update_weights": "weight sync",
    "save_checkpoint": "checkpoint",
}
_VALIDATION = "timing_s/testing"


@dataclass(frozen=True)
class Part:
    name: str
    time: str
    share: float


@dataclass(frozen=True)
class Breakdown:
    title: str
    parts: list[Part]


def breakdowns(run: Run) -> list[Breakdown]:
    found = []
    if run.report and run.report.phases:
        which = " of the last attempt" if len(run.report.attempts) > 1 else ""
        found.append(_breakdown(f"Phases{which}", run.report.phases))
    if seconds := _mean_step(run):
        found.append(_breakdown("The mean step" + (", with validation" if "validation" in seconds else ""), seconds))
    return found


def _breakdown(title: str, seconds: Mapping[str, float]) -> Breakdown:
    whole = sum(seconds.values())
    parts = [Part(name, duration(each), each / whole if whole else 0) for name, each in seconds.items()]
    return Breakdown(f"{title}: {duration(whole)}", parts)


def _mean_step(run: Run) -> dict[str, float]:
    """A part that only some steps have, such as a save, is spread over all of them."""
    timed = next((run.series[name] for name in NAMES["seconds"] if name in run.series), {})
    steps = {step: seconds for step, seconds in timed.items() if seconds}
    parts = {name: run.series[key] for timer, name in _PARTS.items() if (key := f"timing_s/{timer}") in run.series}
    totals: dict[str, float] = defaultdict(float)
    for step, rest in steps.items():
        for name, series in parts.items():
            totals[name] += (seconds := series.get(step) or 0)
            rest -= seconds
        validation = run.series.get(_VALIDATION, {}).get(step) or 0
        if validation <= rest:  # older versions of verl validate within the step's timer, and newer ones after it
            rest -= validation
        totals["other" if parts else "step"] += max(rest, 0)
        totals["validation"] += validation
    return {name: total / len(steps) for name, total in totals.items() if total > 0}

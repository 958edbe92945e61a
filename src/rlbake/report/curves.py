"""Which metrics are drawn, whatever each run's trainer calls them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlbake.report.runs import Run, Series
from rlboot.specs.metrics import NAMES
from rlboot.util.wording import count

_TITLES = {"kl": "KL", "entropy": "Entropy", "response length": "Response length", "gradient norm": "Gradient norm"}
# The first pattern that matches any of a run's metrics picks its validation curves. The group names the curve.
_VALIDATION = (
    r"val-core/(.+)/mean@\d+",
    r"val-core/(.+)",
    r"val/test_score/(.+)",
    r"eval_(.*reward)",
    r"(?:val/|eval_)(.*loss)",
    r"val-aux/(.+)/mean@\d+",
)


@dataclass(frozen=True)
class Line:
    run: Run
    metric: str

    @property
    def series(self) -> Series:
        return self.run.series[self.metric]

    @property
    def points(self) -> list[tuple[int, float]]:
        return [(step, value) for step, value in self.series.items() if value is not None]

    @property
    def not_finite(self) -> list[int]:
        return [step for step, value in self.series.items() if value is None]

    @property
    def course(self) -> str:
        """Its first and last values."""
        points = self.points
        return ", ".join(f"{number(value)} at step {step}" for step, value in dict(points[:1] + points[-1:]).items())

    @property
    def trouble(self) -> str:
        steps = self.not_finite
        return f"NaN or infinite at {count(len(steps), 'step')}, first at step {steps[0]}" if steps else ""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]

    @property
    def metrics(self) -> str:
        return ", ".join(dict.fromkeys(line.metric for line in self.lines))


def charts(runs: Sequence[Run]) -> list[Chart]:
    """Only those that some run has values for. A run with no reward, as in SFT, shows its loss."""
    found = [
        Chart("Reward", _lines("reward", runs)),
        Chart("Loss", _lines("loss", [run for run in runs if not _lines("reward", [run])])),
        *_validation(runs),
        *(Chart(title, _lines(metric, runs)) for metric, title in _TITLES.items()),
    ]
    return [chart for chart in found if chart.lines]


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def _lines(metric: str, runs: Sequence[Run]) -> list[Line]:
    names = [next((name for name in NAMES[metric] if name in run.series), None) for run in runs]
    return [Line(run, name) for run, name in zip(runs, names, strict=True) if name]


def _validation(runs: Sequence[Run]) -> Iterator[Chart]:
    """A chart for each data source, since their scales can differ."""
    lines: dict[str, list[Line]] = {}
    for run in runs:
        matches = ([found for name in run.series if (found := re.fullmatch(each, name))] for each in _VALIDATION)
        for found in next(filter(None, matches), []):
            lines.setdefault(found[1], []).append(Line(run, found[0]))
    for source, own in sorted(lines.items()):
        yield Chart("Validation" if len(lines) == 1 else f"Validation: {source}", own)

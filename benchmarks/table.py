"""A benchmark's samples, and the table that is made of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

NEVER = math.inf  # the sample of something that had not happened when patience ran out
HEADER = ("What", "rlbake", "Beside", "Ratio", "Target", "Met")


@dataclass(frozen=True)
class Target:
    limit: float
    is_ratio: bool = False
    is_floor: bool = False


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    samples: Sequence[float]
    beside: str = ""
    baseline: Sequence[float] = ()
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        return (
            median(self.samples) / median(self.baseline)
            if self.baseline and 0 < median(self.baseline) < NEVER
            else None
        )

    @property
    def is_met(self) -> bool | None:
        if not self.target:
            return None
        figure = self.ratio if self.target.is_ratio else median(self.samples)
        if figure is None:
            return False
        return figure >= self.target.limit if self.target.is_floor else figure <= self.target.limit

    def cells(self) -> tuple[str, ...]:
        wanted = ""
        if target := self.target:
            wanted = f"{'≥' if target.is_floor else '≤'} {target.limit:g}{'x' if target.is_ratio else ' ' + self.unit}"
        return (
            self.what,
            _summary(self.samples, self.unit),
            f"{self.beside}: {_summary(self.baseline, self.unit)}" if self.baseline else "",
            "" if self.ratio is None else f"{self.ratio:.2g}x" if self.ratio < 1 else f"{self.ratio:.3g}x",
            wanted.strip(),
            {None: "", True: "yes", False: "**no**"}[self.is_met],
        )


def markdown(rows: Iterable[Row]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (HEADER, ["---"] * len(HEADER), *map(Row.cells, rows)))


def _summary(samples: Sequence[float], unit: str) -> str:
    """The median, and the range where there is one."""
    if median(samples) == NEVER:
        return "did not end"
    least, middle, most = (_number(value) for value in (min(samples), median(samples), max(samples)))
    return f"{middle} {unit}".strip() + (f" ({least} to {most})" if least != most else "")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1 else f"{value:.2g}"

"""The report as one HTML file, with no script and nothing to download."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from rlbake import jinja
from rlbake.errors import BadInputError
from rlbake.report import curves, digest, plots, timing
from rlbake.report.runs import Run

_COLOURS = ("#2f6fed", "#e8830c", "#0d9f7f", "#b04fd6", "#d9467c", "#1aa6c9", "#8c6d31", "#7c8a1e", "#64748b")


def write(runs: Sequence[Run], path: Path) -> None:
    fix = "Give --html a file in a writable folder, such as report.html."
    if path.suffix in (".json", ".jsonl"):
        raise BadInputError(f"--html {path} would write HTML to a JSON file.", fix)
    text = _render(runs)
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}.", fix) from error


def _render(runs: Sequence[Run]) -> str:
    colours = {run.name: colour for run, colour in zip(runs, cycle(_COLOURS))}
    charts = curves.charts(runs)
    return jinja.render(
        "report.html.j2", runs=runs, colours=colours, charts=charts, digest=digest, plots=plots, timing=timing
    )

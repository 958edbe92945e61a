"""The report as text."""

from collections.abc import Iterator, Sequence

from rich import table
from rich.console import RenderableType
from rich.text import Text

from rlbake.cluster.summary import curve
from rlbake.report import curves, digest, timing
from rlbake.report.runs import Run

_BAR = 30
_TEXT = 240


def render(runs: Sequence[Run]) -> Iterator[RenderableType]:
    is_alone = len(runs) == 1
    yield Text("\n\n").join(Text("\n").join(_verdict(run)) for run in runs)
    if not is_alone:
        yield from _table(digest.settings(runs))
    charts = curves.charts(runs)
    for chart in charts:
        yield from _chart(chart, is_alone)
    if not charts:
        yield Text(f"\n{digest.NO_STEPS}")
    for run in runs:
        whose = "" if is_alone else run.name
        for breakdown in timing.breakdowns(run):
            yield _heading(breakdown.title, whose)
            for part in breakdown.parts:
                bar = ("█" * round(part.share * _BAR), "cyan")
                yield Text.assemble(f"  {part.name:<20}{part.time:>14}{part.share:>6.0%} ", bar)
        yield from _table(digest.attempts(run), whose)
        yield from _answers(run, whose)


def _heading(title: str, aside: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {aside}".rstrip(), "dim"))


def _verdict(run: Run) -> Iterator[Text]:
    report = run.report
    colour = "yellow" if not report else "red" if report.verdict.exit_code else "green"
    sentence = report.verdict.sentence if report else digest.NO_VERDICT
    yield Text.assemble((f"{run.name}: ", "bold"), (digest.outcome(run), f"bold {colour}"), f"  {sentence}")
    if report:
        yield from (Text(f"  | {line}") for line in report.verdict.evidence.splitlines())
        yield from (Text(f"warning ({each.id}): {each.message}", "yellow") for each in report.warnings)
    yield from (Text(note, "yellow") for note in run.notes)
    asides = (digest.caveat(run), ", ".join(digest.facts(run)), digest.shortened(digest.command(run), _TEXT))
    yield from (Text(aside, "dim") for aside in asides if aside)


def _chart(chart: curves.Chart, is_alone: bool) -> Iterator[Text]:
    yield _heading(chart.title, chart.metrics)
    for line in chart.lines:
        course = Text("; ").join(filter(None, [Text(line.course), Text(line.trouble, "red")]))
        yield Text.assemble("  " if is_alone else f"  {line.run.name}: ", course)
        if len(points := line.points) > 1:
            yield Text("\n".join(curve([value for _step, value in points])), "cyan")


def _table(content: digest.Table, whose: str = "") -> Iterator[RenderableType]:
    if content.rows:
        columns = (table.Column(Text(name), overflow="fold") for name in content.header)
        grid = table.Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
        for row in content.rows:
            grid.add_row(*map(Text, row))
        yield from (_heading(content.title, whose), grid)


def _answers(run: Run, whose: str) -> Iterator[Text]:
    if samples := digest.answers(run, steps=2):
        yield _heading("Sampled answers", whose)
    for sample in samples:
        yield Text(f"  step {sample.step}, {digest.score(sample)}", "cyan")
        for label, text in (("prompt", sample.prompt), ("answer", sample.answer)):
            indented = digest.shortened(text.strip(), _TEXT).replace("\n", "\n" + " " * 12)
            yield Text.assemble((f"    {label}  ", "dim"), indented)

"""What both views say of a run in words: its verdict, attempts, settings and answers."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rlbake.cluster.summary import caveat_beside
from rlbake.console import duration
from rlbake.report.curves import number
from rlbake.report.runs import Run
from rlboot.specs.metrics import Sample
from rlboot.specs.report import AttemptRecord, Report
from rlboot.util.wording import count

NO_VERDICT = "There is no report.json: the job is still running, or was killed before it could write one."
NO_STEPS = "No step was logged, so there are no curves."


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def outcome(run: Run) -> str:
    return f"{run.report.verdict.outcome} (exit {run.report.verdict.exit_code})" if run.report else "unfinished"


def caveat(run: Run) -> str:
    return caveat_beside(run.report.verdict.message) if run.report and run.report.rehearsal else ""


def facts(run: Run) -> list[str]:
    last = max((step for series in run.series.values() for step in series), default=None)
    found = [] if last is None else [f"last step {last}"]
    if report := run.report:
        found += [
            "" if report.saved_step is None else f"saved step {report.saved_step}",
            count(report.nodes, "node") if report.nodes else "",
            f"platform {report.platform}" if report.platform else "",
            "" if report.goodput is None else f"goodput {report.goodput:.0%}",
            f"{count(report.swallowed_errors, 'error')} caught by the trainer" if report.swallowed_errors else "",
            f"started {report.started}" if report.started else "",
        ]
    return [*filter(None, found)]


def command(run: Run) -> str:
    return shlex.join(run.report.command) if run.report else ""


def attempts(run: Run) -> Table:
    records = run.report.attempts if run.report else ()
    rows = [(str(index), *_attempt(each)) for index, each in enumerate(records, 1)]
    return Table("Attempts", ("#", "nodes", "outcome", "cause", "steps", "time", "in kept steps"), rows)


def _attempt(record: AttemptRecord) -> tuple[str, ...]:
    steps = "none" if record.first_step is None else f"{record.first_step} to {record.last_step}"
    times = duration(record.seconds), duration(record.kept_seconds)
    return str(record.nodes or "-"), record.outcome, record.cause or "-", steps, *times


def settings(runs: Sequence[Run]) -> Table:
    """All of one run's, or those that differ between the runs that recorded them."""
    given = [_settings(run.report) if run.report else {} for run in runs]
    # A run that recorded none of its trainer's settings differs from no other in them.
    unset = ["default" if run.report and run.report.settings else "unknown" for run in runs]
    rows = [
        (key, *(own.get(key, blank) for own, blank in zip(given, unset, strict=True)))
        for key in sorted({key for own in given for key in own})
    ]
    if len(runs) == 1:
        return Table("Settings", ("setting", "value"), rows)
    differing = [row for row in rows if len({*row[1:]} - {"unknown"}) > 1]
    return Table("Settings that differ", ("setting", *(run.name for run in runs)), differing)


def _settings(report: Report) -> dict[str, str]:
    cluster = {"nodes": report.nodes, "platform": report.platform, "rehearsal": report.rehearsal}
    return {key: str(value) for key, value in cluster.items() if value is not None} | report.settings


def answers(run: Run, steps: int) -> list[Sample]:
    """The best and the worst answer of that many steps, from the first to the last."""
    ranked = sorted(run.samples, key=lambda each: (each.step, math.inf if each.score is None else -each.score))
    groups = [[*group] for _step, group in groupby(ranked, key=lambda each: each.step)]
    places = sorted({round(index * (len(groups) - 1) / (steps - 1)) for index in range(steps)}) if groups else []
    return [each for place in places for each in dict.fromkeys([groups[place][0], groups[place][-1]])]


def score(sample: Sample) -> str:
    return "no score" if sample.score is None else f"score {number(sample.score)}"


def shortened(text: str, most: int) -> str:
    """Without its middle, since a question or a final answer comes last."""
    left_out = len(text) - most
    return text if left_out < 30 else f"{text[: most // 2]} [… {left_out:,} characters …] {text[-most // 2 :]}"

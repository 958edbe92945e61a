"""One frame of the live view."""

import re
from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from rlbake.cluster.summary import CURVE_MARGIN, curve
from rlbake.text import printable, roughly, time_left
from rlbake.view.nodes import Nodes
from rlbake.view.state import JobState
from rlbake.view.steps import Steps
from rlboot.specs.verdict import Outcome
from rlboot.util.wording import listing

_ALARMING = {"failed", *(outcome.label for outcome in Outcome)}
_NAMES_IN_A_ROW, _LINES_OF_OUTPUT, _BAR_WIDTH = 4, 5, 20
_NARROWEST_CURVE, _WIDTH_FOR_A_BAR = 10, 64


def panel(state: JobState, width: int, height: int, *, is_final: bool = False) -> Text:
    """Rows are cut and never wrapped, and there are fewer than the screen has, or it could not be redrawn."""
    rows = [] if is_final else [_phase(state), *_nodes(state.nodes)]
    if state.steps.last:
        rows += [_step(state.steps, width, is_final=is_final), *_reward(state.steps, width, height - len(rows) - 2)]
    else:  # it may be no trainer, and a trainer takes minutes to start
        lines = [*state.output][-_LINES_OF_OUTPUT:]
        rows += [_row("" if n else "output", (printable(line), "dim")) for n, (_node, line) in enumerate(lines)]
    for row in rows:
        row.rstrip()
        row.expand_tabs(8)
        row.truncate(max(1, width - 1), overflow="ellipsis")
    return Text("\n").join(rows[: max(1, height - 1)])


def _row(label: str, *parts: str | tuple[str, str]) -> Text:
    return Text.assemble((f"{label:8}", "bold"), *parts)


def _phase(state: JobState) -> Text:
    seconds = state.seconds_in_phase
    return _row(
        "phase",
        (state.phase or "starting", "cyan"),
        "" if seconds is None else f" for {roughly(seconds)}",
        (f", attempt {state.attempt}" if state.attempt > 1 else "", "yellow"),
        (f"  {state.remark}", "dim"),
    )


def _nodes(nodes: Nodes) -> Iterator[Text]:
    """A row for each state, so that 64 nodes take no more room than 2, and the odd one stands out."""
    groups = defaultdict[str, list[str]](list)
    for name in sorted(nodes.states, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(6), name)):
        groups[nodes.states[name]].append(printable(name))
    rows = [(state, listing(names, _NAMES_IN_A_ROW)) for state, names in groups.items()]
    if (silent := nodes.expected - len(nodes.states)) > 0:
        rows.append(("awaited", f"{silent} of {nodes.expected}"))
    for number, (state, names) in enumerate(rows):
        yield _row("" if number else "nodes", (f"{state:9} ", "red" if state in _ALARMING else ""), names)


def _step(steps: Steps, width: int, *, is_final: bool) -> Text:
    assert steps.last
    step, total = steps.last.step, steps.last.total
    row = _row("step", f"{step} of {total}" if total else str(step))
    if total and width >= _WIDTH_FOR_A_BAR:
        done = min(step, total) * _BAR_WIDTH // total
        row.append_tokens([("  " + "━" * done, "cyan"), ("─" * (_BAR_WIDTH - done), "dim")])
    if not is_final and (left := steps.seconds_left) is not None:
        row.append(f"  {time_left(left)}")
    return row


def _reward(steps: Steps, width: int, height: int) -> list[Text]:
    if not steps.rewards:
        return []
    (first_step, first), (last_step, last) = steps.rewards[0], steps.rewards[-1]
    since = f", from {first:.3g} at step {first_step}" if first_step != last_step else ""
    rows = [_row("reward", f"{last:.3g} at step {last_step}", (since, "dim"))]
    if (room := width - CURVE_MARGIN - 1) >= _NARROWEST_CURVE:
        bars = curve([reward for _step, reward in steps.rewards], room)
        rows += [Text(bar, "cyan") for bar in bars] if len(bars) < height else []
    return rows

"""The summary that is printed after a run."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from rlbake.console import duration
from rlbake.text import printable

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_HEIGHT, _WIDTH = 6, 60
CURVE_MARGIN = 14  # the columns of its labels and axis


def read_report(out: Path) -> Any:
    try:
        return json.loads((out / "report.json").read_text("utf-8"))
    except (OSError, ValueError):
        return {"outcome": "ended", "message": "The job wrote no report. Its logs may say why.", "fix": ""}


def summarise(out: Path, exit_code: int) -> Text:
    report, text = read_report(out), Text()
    text.append(f"\n{report['outcome']} (exit {exit_code})", "bold green" if exit_code == 0 else "bold red")
    text.append(printable(f"  {report['message']} {report['fix']}").rstrip() + "\n")
    text.append("".join(f"warning: {printable(warning)}\n" for warning in _warnings_left_out(report)), "yellow")
    if report.get("rehearsal") and (caveat := caveat_beside(report["message"])):
        text.append(f"{caveat}\n", "dim")
    if phases := report.get("phases"):
        text.append("\ntime    " + ", ".join(f"{name} {duration(seconds)}" for name, seconds in phases.items()) + "\n")
    if steps := [step for step in report.get("metrics", []) if step["reward"] is not None]:
        first, last = steps[0], steps[-1]
        text.append(
            f"reward  {first['reward']:.2f} at step {first['step']}, {last['reward']:.2f} at step {last['step']}\n"
        )
        text.append("".join(f"{row}\n" for row in curve([step["reward"] for step in steps])), "cyan")
    text.append(f"files   {out}/: {', '.join(_contents(out))}")
    return text


def caveat_beside(message: str) -> str:
    """For a rehearsal whose verdict has none of its own."""
    caveat = "A rehearsal on CPUs does not test kernels, GPU memory, NCCL or the rollout engine."
    return "" if "As a rehearsal" in message else caveat


def _warnings_left_out(report: Any) -> list[str]:
    """The verdict of a job that succeeded has repeated its warnings already."""
    said = f"{report['message']} {report['fix']}"
    messages = {warning["id"]: warning["message"] for warning in report.get("warnings", [])}
    return [f"{name}: {message}" for name, message in messages.items() if name not in said and message not in said]


def curve(rewards: Sequence[float], width: int = _WIDTH) -> list[str]:
    """A bar chart, top row first. When there are too many steps, a bar is the mean of several."""
    width = min(width, _WIDTH)
    per_bar = -(-len(rewards) // width)
    bars = [fmean(rewards[start : start + per_bar]) for start in range(0, len(rewards), per_bar)]
    low = min(0.0, *bars)
    high = max(bars) if max(bars) > low else max(low + 1, 0)
    heights = [max(1, round((bar - low) / (high - low) * _HEIGHT * 8)) for bar in bars]
    thickness = min(3, width // len(bars))
    digits = ".2f" if 0.1 <= high - low < 1e6 else ".2g"
    labels = {_HEIGHT - 1: f"{high:{digits}}", 0: f"{low:{digits}}"}
    return [
        f"{labels.get(row, ''):>12} │" + "".join(_EIGHTHS[min(8, max(0, h - row * 8))] * thickness for h in heights)
        for row in reversed(range(_HEIGHT))
    ]


def _contents(out: Path) -> list[str]:
    names = []
    for path in sorted(out.iterdir(), key=lambda path: (path.is_dir(), path.name)):
        if not path.is_dir():
            names.append(path.name)
        elif sizes := [file.stat().st_size for file in path.rglob("*") if file.is_file()]:
            names.append(f"{path.name}/ ({decimal(sum(sizes))})")
    return names

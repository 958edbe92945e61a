"""Read what a run left in its folder. Any of the files may be missing, or come from an earlier release."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbake.errors import BadInputError
from rlbake.paths import read_text
from rlboot.specs import metrics
from rlboot.specs.metrics import Sample
from rlboot.specs.report import FILE, Report
from rlboot.util.records import decode
from rlboot.util.wording import count

Series = dict[int, float | None]  # by step, with None for a value that was not finite

_FILES = (FILE, metrics.FILE, metrics.SAMPLES)
_WHICH_FOLDER = "Name a folder that `rlbake run --out` or `rlbake fetch --out` has filled."
_LARGEST = 1e200  # beyond this, a sum of values could overflow
# Control codes but tab and newline, overrides of the text's direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Run:
    """Its text is safe to print on a terminal."""

    name: str
    report: Report | None  # None while the job runs
    series: dict[str, Series]  # by the trainer's name for the metric
    samples: list[Sample]
    notes: list[str]  # on what could not be read


def load(paths: Sequence[Path]) -> list[Run]:
    folders = [*dict.fromkeys(map(_folder, paths))]
    return [_run(folder, name) for folder, name in zip(folders, _names(folders), strict=True)]


def _folder(path: Path) -> Path:
    if not os.path.exists(path):  # noqa: PTH110, since Path.exists raises for a name that is too long
        raise BadInputError(f"{path} does not exist.", _WHICH_FOLDER)
    if not path.is_dir() and path.name not in _FILES:
        raise BadInputError(f"{path} is a file, not the folder of a run.", _WHICH_FOLDER)
    folder = path if path.is_dir() else path.parent
    if not _is_a_run(folder):
        inside = sorted(file.parent for name in _FILES for file in folder.glob(f"*/{name}"))
        fix = f"Name the runs inside it, such as {inside[-1]}." if inside else _WHICH_FOLDER
        raise BadInputError(f"{folder} has no {FILE} and no {metrics.FILE}.", fix)
    return Path(os.path.abspath(folder))  # noqa: PTH100, since a link keeps the name that the user knows


def _is_a_run(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _FILES)


def _names(folders: Sequence[Path]) -> Iterator[str]:
    """The shortest end of each path that no other has."""
    for folder in folders:
        others, depth = [other for other in folders if other != folder], 1
        while any(other.parts[-depth:] == folder.parts[-depth:] for other in others):
            depth += 1
        yield _printable(str(Path(*folder.parts[-depth:])))


def _run(folder: Path, name: str) -> Run:
    notes: list[str] = []
    report = _report(folder / FILE) if (folder / FILE).exists() else None
    series = _series(_lines(folder / metrics.FILE, "data", dict, notes))
    if report and report.metrics and not series.keys() & metrics.NAMES["reward"]:
        series["reward"] = {each.step: _finite(each.reward) for each in report.metrics}
    samples = [
        Sample(step, _text(line.get("prompt", "")), _text(line["answer"]), _finite(line.get("score")))
        for step, line in _lines(folder / metrics.SAMPLES, "answer", object, notes)
    ]
    return Run(name, report, series, samples, notes)


def _report(path: Path) -> Report:
    try:
        fields = _printable(json.loads(read_text(path), parse_constant=lambda _name: None))
        if not (isinstance(fields, dict) and "outcome" in fields):
            raise ValueError("it has no outcome")
        return decode(Report, {**fields, "verdict": fields, "members": []})
    except (ValueError, RecursionError) as error:
        raise BadInputError(
            f"{path} is not a valid report: {error}.",
            f"Fetch it again, or move it away to see what {metrics.FILE} holds.",
        ) from error


def _lines(path: Path, key: str, kind: type, notes: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line that has a step and that key. The others are counted in a note."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        unread = sum(not line.isspace() for line in file)
    for line in metrics.read(path, dict):  # not as a record, which one odd value would spoil
        step = _finite(line.get("step"))
        if step is not None and key in line and isinstance(line[key], kind):
            unread -= 1
            yield int(step), line
    if unread > 0:
        notes.append(f"Skipped {count(unread, 'line')} of {path.name}: truncated, or not JSON with step and {key}.")


def _series(lines: Iterator[tuple[int, dict[str, Any]]]) -> dict[str, Series]:
    """A step's lines add up, as validation has its own. Of a step that ran again after a resume, the last counts."""
    series: dict[str, Series] = defaultdict(dict)
    for step, line in lines:
        for name, value in line["data"].items():
            if value is None or _number(value) is not None:
                series[name][step] = _finite(value)
    return {_printable(name): dict(sorted(values.items())) for name, values in series.items()}


def _number(value: Any) -> float | None:
    """Some writers quote their numbers."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _finite(value: object) -> float | None:
    number = _number(value)
    return number if number is not None and abs(number) < _LARGEST else None


def _text(value: object) -> str:
    text: str = _printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return text


def _printable(value: Any) -> Any:
    """Any JSON value, with what a terminal would obey, or UTF-8 cannot hold, spelled out as in Python."""
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_printable(item) for item in value]
    if isinstance(value, str):
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], value.replace("\r\n", "\n"))
    return value

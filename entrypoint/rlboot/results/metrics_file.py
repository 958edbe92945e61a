"""Write metrics.jsonl: one line for each step, in order, however often the training is resumed."""

import json
import shutil
from bisect import bisect_left
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from rlboot.specs import metrics
from rlboot.specs.metrics import Logged, Sample
from rlboot.util.files import save
from rlboot.util.records import decode


class MetricsFile:
    def __init__(self, folder: Path, checkpoints: Path | None) -> None:
        """A platform restores only the checkpoints, so a resumed job finds its earlier steps in a copy beside them."""
        self._path = folder / metrics.FILE
        self._lines: list[tuple[int, int]] = []  # each one's step and offset
        self._size = self._last_trained = 0
        folder.mkdir(parents=True, exist_ok=True)
        if checkpoints and not self._path.exists():
            with suppress(FileNotFoundError):
                shutil.copyfile(checkpoints / metrics.COPY, self._path)
        with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:
            for line in (line for line in file if line.endswith(b"\n")):
                self._index(decode(Logged, json.loads(line)), line)

    def add(self, logged: Logged) -> None:
        """A step that is trained again replaces all that came after it. Anything else joins its step's line."""
        goes_back = logged.step < self._last_trained and (logged.is_training or not logged.step)
        if goes_back and logged.step <= 1:
            self._set_aside()
        first = bisect_left(self._lines, (logged.step, 0))
        offset = self._lines[first][1] if first < len(self._lines) else self._size
        with self._path.open("a+b") as file:
            file.seek(offset)
            kept = [] if goes_back else map(json.loads, file.read(self._size - offset).splitlines())
            steps = {each["step"]: each["data"] for each in kept}
            steps[logged.step] = steps.get(logged.step, {}) | logged.data
            if file.seek(0, 2) > offset:
                file.truncate(offset)
            self._lines[first:], self._size = [], offset
            self._last_trained *= not goes_back
            for step, data in sorted(steps.items()):
                file.write(line := f"{json.dumps({'step': step, 'data': data})}\n".encode())
                self._index(Logged(step, data), line)

    def add_sample(self, sample: Sample) -> None:
        with self._path.with_name(metrics.SAMPLES).open("a") as file:
            print(json.dumps(asdict(sample)), file=file)

    def copy_beside(self, checkpoints: Path) -> None:
        save(checkpoints / metrics.COPY, self._path.read_text())

    def _index(self, logged: Logged, line: bytes) -> None:
        self._lines.append((logged.step, self._size))
        self._size += len(line)
        if logged.is_training:
            self._last_trained = logged.step

    def _set_aside(self) -> None:
        """The training starts over, as the next stage of a script does."""
        number = next(n for n in count(1) if not self._path.with_stem(f"metrics-earlier-{n}").exists())
        for path in (self._path, self._path.with_name(metrics.SAMPLES)):
            with suppress(FileNotFoundError):
                path.replace(path.with_stem(f"{path.stem}-earlier-{number}"))
        self._lines, self._size = [], 0

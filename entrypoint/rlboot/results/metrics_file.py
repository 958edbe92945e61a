"""Write metrics.jsonl: one line for each step, in order, however often the training is resumed."""

import json
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from rlboot.specs import metrics
from rlboot.specs.metrics import Logged, Sample
from rlboot.util.console import say
from rlboot.util.files import save
from rlboot.util.records import decode

_SECOND_NAME = f"rlboot-{metrics.FILE}"


class MetricsFile:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._unplaced: Logged | None = None  # a step 0 that came after the training
        self._open(folder / metrics.FILE)

    def add(self, logged: Logged) -> None:
        """A step that is trained again replaces all that came after it. Anything else joins its step's line."""
        if self._path.exists() and self._path.stat().st_size != self._size:
            self._give_way()
        trained = self._trained
        if trained and not (logged.step or logged.is_training):  # it scores the trained model, or begins a new stage
            self._unplaced = logged
            self._rewrite_from(trained[-1], [Logged(trained[-1], logged.data), *self._read_from(trained[-1])])
        elif not (logged.is_training and trained and logged.step < trained[-1]):
            self._rewrite_from(logged.step, [*self._read_from(logged.step), logged])
        elif logged.step > trained[0]:
            self._rewrite_from(logged.step, [logged])
        else:
            self._set_aside()
            self._rewrite_from(0, [*filter(None, [self._unplaced]), logged])

    def add_sample(self, sample: Sample) -> None:
        with self._path.with_name(metrics.SAMPLES).open("a") as file:
            print(json.dumps(asdict(sample)), file=file)

    def recall_from(self, checkpoints: Path) -> None:
        """A platform restores only the checkpoints, so a resumed job finds its earlier steps in a copy beside them."""
        if self._trained and (first := self._trained[0]) > 1:
            earlier = [each for each in metrics.read(checkpoints / metrics.COPY, Logged) if each.step < first]
            if any(each.is_training for each in earlier):
                self._rewrite_from(0, [*earlier, *self._read_from(0)])

    def copy_to(self, checkpoints: Path) -> None:
        save(checkpoints / metrics.COPY, self._path.read_text())

    def _open(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._lines: list[tuple[int, int]] = []  # each one's step and offset
        self._trained: list[int] = []
        try:
            with suppress(FileNotFoundError), path.open("rb") as file:
                for line in (line for line in file if line.endswith(b"\n")):
                    self._index(decode(Logged, json.loads(line)), line)
        except ValueError:
            self._give_way()
        else:
            self._rewrite_from(self._lines[-1][0] + 1 if self._lines else 0, [])  # drops a killed node's half line

    def _give_way(self) -> None:
        if self._path.name == _SECOND_NAME:
            raise ValueError(f"another program writes to {self._path}")
        say(f"warning: {self._path} has lines that are not rlboot's, so the metrics go to {_SECOND_NAME} beside it")
        self._open(self._path.with_name(_SECOND_NAME))

    def _offset_of(self, step: int) -> int:
        first = bisect_left(self._lines, (step, 0))
        return self._lines[first][1] if first < len(self._lines) else self._size

    def _read_from(self, step: int) -> list[Logged]:
        if (offset := self._offset_of(step)) == self._size:
            return []
        with self._path.open("rb") as file:
            file.seek(offset)
            return [Logged(**json.loads(line)) for line in file]

    def _rewrite_from(self, step: int, entries: Iterable[Logged]) -> None:
        """Of two values for one metric and step, the later wins."""
        merged: dict[int, dict[str, float | None]] = {}
        for each in entries:
            merged[each.step] = merged.get(each.step, {}) | each.data
        self._size = self._offset_of(step)
        del self._lines[bisect_left(self._lines, (step, 0)) :], self._trained[bisect_left(self._trained, step) :]
        with self._path.open("ab") as file:
            if file.tell() > self._size:
                file.truncate(self._size)
            for number, data in sorted(merged.items()):
                file.write(line := f"{json.dumps({'step': number, 'data': data})}\n".encode())
                self._index(Logged(number, data), line)

    def _index(self, logged: Logged, line: bytes) -> None:
        self._lines.append((logged.step, self._size))
        self._size += len(line)
        self._trained += [logged.step] * logged.is_training

    def _set_aside(self) -> None:
        """The training starts over, as the next stage of a script does."""
        own = self._path
        number = next(n for n in count(1) if not own.with_stem(f"{own.stem}-earlier-{n}").exists())
        for path in (own, own.with_name(metrics.SAMPLES)):
            with suppress(FileNotFoundError):
                path.replace(path.with_stem(f"{path.stem}-earlier-{number}"))
        self._open(own)

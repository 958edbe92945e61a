"""Read BuildKit's plain output: one line for each step, and the output of the step that failed."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field

from rlbake.console import duration

_LINE = re.compile(r"#(\d+) (.*)")
_STEP = re.compile(r"\[(?:\S+ +)?\s*\d+/\d+\] (.*)|(exporting to .*)")
_OUTPUT = re.compile(r"\d+\.\d+ ?(.*)")
_LOCK = re.compile(r"source=images/\S*?([\w-]+)\.lock,target=/lock ")
_NOISE = re.compile(r"--mount=\S+|mkdir -p /out/passed &&|/installers/online|python3 /guard\.py +(--record +)?\S+")
_WARNING = "rlbake warns: "  # marks a line of a step's output that is shown even if the build succeeds
_LINES_KEPT = 25
_TITLE_WIDTH = 72


@dataclass
class Step:
    instruction: str = ""
    output: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))
    shown: bool = False

    @property
    def title(self) -> str:
        if lock := _LOCK.search(self.instruction):
            return f"install {lock[1]}.lock"
        words = " ".join(_NOISE.sub("", self.instruction).split())
        return words if len(words) <= _TITLE_WIDTH else words[: _TITLE_WIDTH - 1] + "…"


class Progress:
    def __init__(self, *, is_a_sequel: bool = False) -> None:
        """A sequel's cached steps have just been shown."""
        self.is_a_sequel = is_a_sequel
        self._steps: dict[str, Step] = defaultdict(Step)
        self.current: Step | None = None
        self.failed: Step | None = None
        self.warnings: list[str] = []

    def read(self, line: str) -> str | None:
        """Take one line, and return what to print for it, if anything."""
        if not (numbered := _LINE.fullmatch(line)):
            return None
        step, text = self._steps[numbered[1]], numbered[2]
        if header := _STEP.fullmatch(text):
            step.instruction = header[1] or header[2]
            self.current = step
        elif output := _OUTPUT.fullmatch(text):
            step.output.append(output[1])
            if output[1].startswith(_WARNING):
                self.warnings.append(output[1].removeprefix(_WARNING))
        elif text.startswith("ERROR") and step.instruction:
            self.failed = self.failed or step
            if not step.output:
                step.output.append(text)
        elif text.startswith(("DONE ", "CACHED")) and step.instruction and not step.shown:
            step.shown = True
            if self.is_a_sequel and (text == "CACHED" or step.instruction.startswith("FROM")):
                return None
            took = "cached" if text == "CACHED" else duration(float(text.split()[1].rstrip("s")))
            return f"{took:>12}  {step.title}"
        return None

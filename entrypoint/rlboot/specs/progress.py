"""The lines in which rlboot says how far a job has got. Views read these, since every platform hands out a log.

rlboot: phase: preflight
rlboot: step 3 of 12, reward 0.0469
"""

import re
from dataclasses import dataclass

PHASE = re.compile(r"rlboot: phase: ([a-z]+)")
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|nan|inf)"
_STEP = re.compile(rf"rlboot: step (\d{{1,12}})(?: of (\d{{1,12}}))?(?:, reward ({_NUMBER}))?")


@dataclass(frozen=True)
class Progress:
    step: int
    total: int | None = None
    reward: float | None = None

    def __str__(self) -> str:
        total, reward = f" of {self.total}" if self.total else "", self.reward
        return f"step {self.step}{total}" + ("" if reward is None else f", reward {reward:.3g}")

    @classmethod
    def in_line(cls, line: str) -> "Progress | None":
        if not (found := _STEP.fullmatch(line)):
            return None
        return cls(int(found[1]), int(found[2]) if found[2] else None, float(found[3]) if found[3] else None)

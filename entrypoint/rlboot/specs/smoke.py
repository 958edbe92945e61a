"""The results of `rlboot smoke`."""

import json
from dataclasses import asdict, dataclass

RESULTS = "smoke.json"
_AFTER_A_FAILURE = {
    "static": "The image is at fault. Build it again, without whatever flag brought in or replaced that package.",
    "cpu": "The head's log has that check's whole output, and `rlbake explain LOG` names a known cause.",
    "gpu": "If the static tier passes, check this host's driver and GPUs, and give its log to `rlbake explain`.",
}
TIERS = tuple(_AFTER_A_FAILURE)


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    detail: str
    seconds: float = 0


@dataclass(frozen=True)
class Results:
    tier: str
    checks: tuple[Result, ...]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and all(check.passed for check in self.checks)

    def as_json(self) -> str:
        return json.dumps({"passed": self.passed, **asdict(self)})

    def as_text(self) -> str:
        rows = [f"{'ok' if c.passed else 'FAILED':<8}{c.name:<15}{c.detail}" for c in self.checks]
        ending = "passed." if self.passed else f"FAILED. {_AFTER_A_FAILURE[self.tier]}"
        return "\n".join([*rows, f"The {self.tier} tier {ending}"])

"""The results of `rlboot smoke`."""

import json
from dataclasses import asdict, dataclass

RESULTS = "smoke.json"
_AFTER_A_FAILURE = {
    "static": "The image is at fault. Build it again, without whatever flag brought in or replaced that package.",
    "cpu": "The head's log has that check's whole output, and `rlbake explain LOG` names a known cause.",
    "sim": "If the static tier passes, read the head's log: the image's engine and trainer do not work together.",
    "gpu": "If the static tier passes, check this host's driver and GPUs, and give its log to `rlbake explain`.",
}
TIERS = tuple(_AFTER_A_FAILURE)
SIMULATED_GPU, SIMULATED_GPUS = "RLBOOT_SIMULATED_GPU", ("l40s", "h100")  # a variable, and its values
_CAVEATS = {"sim": "The GPU was simulated, so kernels' results, speed and NCCL are not proven."}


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
        return json.dumps({"passed": self.passed, **asdict(self), "caveat": _CAVEATS.get(self.tier)})

    def as_text(self) -> str:
        rows = [f"{'ok' if c.passed else 'FAILED':<8}{c.name:<15}{c.detail}" for c in self.checks]
        ending = "passed." if self.passed else f"FAILED. {_AFTER_A_FAILURE[self.tier]}"
        return "\n".join([*rows, f"The {self.tier} tier {ending} {_CAVEATS.get(self.tier, '')}".strip()])

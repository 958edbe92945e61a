"""`rlboot smoke`: prove an image, in three tiers."""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from rlboot.console import say
from rlboot.files import save
from rlboot.image import Image
from rlboot.smoke import cpu, gpu, static
from rlboot.smoke.base import Check, FailedError, is_on_the_head

RESULTS = "smoke.json"
TIERS: dict[str, Callable[[Image], Iterable[Check]]] = {"static": static.checks, "cpu": cpu.checks, "gpu": gpu.checks}
_AFTER_A_FAILURE = {
    "static": "The image is at fault. Build it again, without whatever flag brought in or replaced that package.",
    "cpu": "The head's log has that check's whole output, and `rlbake explain LOG` names a known cause.",
    "gpu": "If the static tier passes, check this host's driver and GPUs, and give its log to `rlbake explain`.",
}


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


def run(tier: str, checks: Iterable[Check]) -> Results:
    """A check that cannot run has failed."""
    done: list[Result] = []
    obstacle = None
    for check in checks:
        if obstacle:
            done.append(Result(check.name, False, f"not run, since {obstacle} failed"))
            continue
        say(f"smoke: {check.name}")
        started = time.monotonic()
        try:
            passed, detail = True, check.run()
        except (FailedError, OSError) as error:
            passed, detail = False, str(error)
            obstacle = check.name if check.is_prerequisite else None
        done.append(Result(check.name, passed, detail, round(time.monotonic() - started, 1)))
    results = Results(tier, tuple(done))
    if (folder := os.environ.get("RLBOOT_OUTPUT")) and is_on_the_head():
        save(Path(folder, RESULTS), results.as_json() + "\n")
    return results

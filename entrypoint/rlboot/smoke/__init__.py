"""`rlboot smoke`: prove an image, in three tiers."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rlboot.smoke import cpu, gpu, static
from rlboot.smoke.base import Check, FailedError, is_on_the_head
from rlboot.specs.image import Image
from rlboot.specs.smoke import RESULTS, Result, Results
from rlboot.util.console import say
from rlboot.util.files import save_or_warn

TIERS: dict[str, Callable[[Image], Iterable[Check]]] = {"static": static.checks, "cpu": cpu.checks, "gpu": gpu.checks}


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
        save_or_warn(Path(folder, RESULTS), results.as_json() + "\n")
    return results

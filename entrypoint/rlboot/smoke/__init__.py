"""`rlboot smoke`: prove an image, in four tiers."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rlboot.smoke import cpu, gpu, sim, static
from rlboot.smoke.base import Check, FailedError, is_on_the_head
from rlboot.specs.image import Image
from rlboot.specs.smoke import RESULTS, Result, Results
from rlboot.util.console import say
from rlboot.util.files import save_or_warn

TIERS: dict[str, Callable[[Image], Iterable[Check]]] = {
    "static": static.checks,
    "cpu": cpu.checks,
    "sim": sim.checks,
    "gpu": gpu.checks,
}


def prepare(tier: str, image: Image) -> Results | None:
    """Set the variables of the cluster that the tier needs. Returns results only if that fails."""
    os.environ |= {"RLBOOT_REHEARSE": str(int(tier == "cpu")), "RLBOOT_RUNTIME": ""}  # the trainer's own
    try:
        os.environ |= sim.install(image) if tier == "sim" else {}
    except FailedError as error:
        return _saved(Results(tier, (Result("simulator", False, str(error)),)))
    return None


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
    return _saved(Results(tier, tuple(done)))


def _saved(results: Results) -> Results:
    if (folder := os.environ.get("RLBOOT_OUTPUT")) and is_on_the_head():
        save_or_warn(Path(folder, RESULTS), results.as_json() + "\n")
    return results

"""What rlboot adjusts on a node before Ray starts there. It never replaces a value that the user set."""

from collections.abc import Sequence

from rlboot.preflight.fixes import gpu, host
from rlboot.preflight.fixes.base import Fix
from rlboot.state import Attempt
from rlboot.util.console import say

FIXES = (*host.FIXES, *gpu.FIXES)
FOR_ANY_JOB = tuple(fix for fix in FIXES if not fix.is_for_ray)
HOME = tuple(fix for fix in FIXES if fix.name in ("home", "hub-cache"))


def apply(attempt: Attempt, fixes: Sequence[Fix] = FIXES) -> list[str]:
    """Make the changes, say what they are, and return the options that they add to `ray start`."""
    options: list[str] = []
    for fix in fixes:
        if fix.name not in attempt.node.settings.skip and (change := fix.make(attempt)):
            say(f"{fix.name}: {change.note}")
            attempt.env |= change.env
            for name in change.unset:
                del attempt.env[name]
            options += change.ray_options
    return options

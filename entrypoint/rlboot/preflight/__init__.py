"""Preflight: fix what can be fixed on each node, and refuse a job that cannot work."""

from rlboot.preflight import checks, devices, fixes
from rlboot.state import Attempt

# All that RLBOOT_SKIP can name.
NAMES = (*(fix.name for fix in fixes.FIXES), *(check.name for check in checks.CHECKS), *devices.TESTS)


def check(attempt: Attempt) -> None:
    """On the head, once every node has joined."""
    node = attempt.node
    survey = checks.Survey(node.image, attempt.members, node.trainer.is_started_by(attempt.job), attempt.env)
    checks.enforce(survey, node.settings.skip)

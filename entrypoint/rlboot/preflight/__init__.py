"""Preflight: fix what can be fixed on each node, and refuse a job that cannot work."""

from rlboot.preflight import checks, devices, fixes

# All that RLBOOT_SKIP can name.
NAMES = (*(fix.name for fix in fixes.FIXES), *(check.name for check in checks.CHECKS), *devices.TESTS)

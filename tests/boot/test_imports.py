"""`lint-imports` holds the layers. These are the promises that it cannot see."""

import ast
import subprocess
import sys

from support.programs import ROOT


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")[0]


def test_rlboot_needs_only_the_standard_library_of_python_3_10():
    modules = [path for path in (ROOT / "entrypoint/rlboot").rglob("*.py") if path.parent.name != "probes"]
    imported = {name for path in modules for name in imported_by(path)}
    assert "asyncio" in imported
    assert imported - (sys.stdlib_module_names - {"tomllib"}) == {"rlboot"}


def test_the_hook_that_every_python_runs_imports_only_what_is_loaded_already():
    probe = "import os, sys; before = {*sys.modules}; from rltrain import hook; hook.intercept()"
    command = [sys.executable, "-S", "-c", f"{probe}; print(*sorted({{*sys.modules}} - before))"]
    env = {"RLBOOT_SCRIPT_START": "start", "RLBOOT_RAY_ADDRESS": "head:6379", "RAY_ADDRESS": "head:6379"}
    assert subprocess.check_output(command, env=env, cwd=ROOT / "entrypoint") == b"rltrain rltrain.hook\n"

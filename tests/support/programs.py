"""Run the project's commands as a user would."""

import os
import subprocess
import sys
import time
from pathlib import Path

from support import forked

ROOT = Path(__file__).parents[2]
RLBAKE = [sys.executable, "-m", "rlbake"]


def run(*command, timeout=300, **options):
    return subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )


def rlbake(*arguments, env=None, cwd=ROOT / "tests", **options):
    """Away from any rlbake.toml that a developer keeps in the checkout."""
    needs_a_new_python = options or any(name.startswith("PYTHON") for name in env or {})
    env = {name: str(value) for name, value in {**os.environ, **(env or {})}.items()}
    if needs_a_new_python:
        return run(*RLBAKE, *arguments, env=env, cwd=cwd, **options)
    return forked.rlbake([str(word) for word in arguments], env, cwd)


def rlboot(*arguments, env=None, **options):
    """With only the variables given, since the test's own may hold a platform's."""
    return run(sys.executable, "-m", "rlboot", *arguments, env=env or {}, **options)


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result

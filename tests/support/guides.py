"""The commands that the README and the guides show, and a place to run them as a reader would."""

import os
import re
import shutil
import sys
from pathlib import Path

from support.programs import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def _commands(page):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text())
    lines = re.sub(r" *\\\n *", " ", "".join(blocks)).splitlines()
    return [re.sub(r" +# .*", "", line) for line in lines if line]


SHOWN = [(page.name, command) for page in PAGES for command in _commands(page)]

# Who runs each. The first pattern that matches `PAGE: COMMAND` decides.
RUNNERS = {
    r"README.md: make demo": "demo",
    r"README.md: rlbake run cuda": "nobody: the demo runs the same job",
    r"README.md: (make image|rlbake (smoke|check|run))": "walk",
    r".*: (rlbake|make) push": "push",
    r"push.md: (URI=|SBOM=|oras|syft|cosign)": "sbom",
    r".*: rlbake submit PLATFORM": "nobody: it is a synopsis",
    r".*: (rlbake (build|submit)|make image)": "dry run",
    r".*: (eval .*completion|rlbake render)": "as it is",
    r"check.md: rlbake check": "check",
    r"jobs.md: rlbake": "jobs",
    r"memory.md: rlbake check": "memory",
    r".*: rlbake report": "report",
    r"smoke.md: rlbake smoke": "nobody: test_simulator.py runs the same",
    r"run.md: rlbake run": "slim",
    r"smoke.md: make smoke": "smoke",
    r"trl.md: rlbake run": "trl",
    r"rehearsals.md: rlbake run": "own script",
    r"recipes.md: grpo.sh": "recipe",
    r"megatron.md: (docker build|rlbake adopt)": "nobody: it needs verl's own image",
    r".*: make bench": "bench",
    r".*: rlbake lock": "lock",
    r".*: (make (test|coverage)|.venv/bin/(pytest|pre-commit))": "nobody: it is these tests",
    r".*: docker run --(gpus|device)": "nobody: it needs GPUs",
    r".*: (export |\$EDITOR|pip install)": "nobody: it is not rlbake's",
}


def runner_of(page, command):
    return next((runner for pattern, runner in RUNNERS.items() if re.match(pattern, f"{page}: {command}")), None)


def shown_for(runner):
    found = [command for page, command in SHOWN if runner_of(page, command) == runner]
    assert found, f"the docs no longer show a command for the {runner!r} test"
    return found


def follow(command, folder, env=None, code=0, timeout=3000):
    """In a folder that stands for the checkout, with this environment as its .venv."""
    if not (folder / "Makefile").exists():
        for name in ("Makefile", "noxfile.py"):
            shutil.copy(ROOT / name, folder)
        (folder / ".venv").symlink_to(sys.prefix)
        (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = f'make() {{ command make --old-file=.venv/ready "$@"; }}; {command}'
    variables = {**os.environ, "PATH": path, "MAKEFLAGS": "", "MAKELEVEL": "", **(env or {})}
    done = run("bash", "-c", script, cwd=folder, env=variables, timeout=timeout)
    assert done.returncode == code, f"{command}\n{done.stdout[-4000:]}{done.stderr[-6000:]}"
    return done


def write_the_readers_files(folder):
    (folder / "my-code").mkdir()
    (folder / "my-code/reward.py").write_text("def compute_score(**sample):\n    return 1\n")
    sums = [f"What is {number} plus {number}?,{2 * number}" for number in range(1200)]
    (folder / "mine.csv").write_text("\n".join(["question,answer", *sums]))

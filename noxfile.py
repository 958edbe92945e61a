"""The sessions behind the Makefile. They run in the environment that holds nox: Make's .venv."""

import os
import shutil
import sys

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "test-fast"]
nox.options.stop_on_first_error = True


def run(session: nox.Session, module: str, *arguments: str) -> None:
    # By default nox merges stderr into stdout, which would put messages into `--json` and `--dry-run` output.
    session.run(sys.executable, "-m", module, *arguments, stderr=None)


@nox.session
def image(session: nox.Session) -> None:
    """Build an image; the arguments are those of `rlbake build`."""
    run(session, "rlbake", "build", *session.posargs)


@nox.session
def push(session: nox.Session) -> None:
    """Push an image; the arguments are those of `rlbake push`."""
    run(session, "rlbake", "push", *session.posargs)


@nox.session
def smoke(session: nox.Session) -> None:
    """Prove an image; the arguments are those of `rlbake smoke`."""
    run(session, "rlbake", "smoke", *session.posargs)


@nox.session
def demo(session: nox.Session) -> None:
    """Build cuda, then rehearse GRPO on two nodes."""
    rlbake = ["rlbake", f"--config={os.devnull}"]  # the demo is the same whatever an rlbake.toml here says
    run(session, *rlbake, "build", "cuda")
    shutil.rmtree("runs/demo", ignore_errors=True)
    run(session, *rlbake, "run", "cuda", "--nodes=2", "--rehearse", "--offline", "--out=runs/demo", "--", "grpo.sh")


@nox.session
def bench(session: nox.Session) -> None:
    """Measure rlbake beside the alternatives; the arguments are those of `python -m benchmarks`."""
    run(session, "benchmarks", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types, and that the committed Dockerfiles match their templates."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    run(session, "rlbake", "render", "--check")


@nox.session(name="test-fast")
def test_fast(session: nox.Session) -> None:
    """Run the tests that need no Docker."""
    run(session, "pytest", "-m", "not docker and not long", *session.posargs)


@nox.session
def test(session: nox.Session) -> None:
    """Run what CI runs."""
    run(session, "rlbake", "doctor")
    run(session, "pytest", "-m", "not long", *session.posargs)


@nox.session(name="test-all")
def test_all(session: nox.Session) -> None:
    """Run every test."""
    run(session, "rlbake", "doctor")
    run(session, "pytest", *session.posargs)

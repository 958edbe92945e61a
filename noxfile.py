"""The sessions behind the Makefile. They run in the environment that holds nox: Make's .venv."""

import asyncio
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "test-fast"]
nox.options.stop_on_first_error = True

PYTHON_310 = Path(".nox/python3.10").absolute()
# More workers than cores, since the tests of rlboot's processes mostly wait.
PARALLEL = (f"--numprocesses={min(8, 2 * (os.cpu_count() or 1))}", "--dist=worksteal")
FAST_TESTS = ("-m", "not docker and not long", *PARALLEL)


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
    """Smoke-test an image; the arguments are those of `rlbake smoke`."""
    run(session, "rlbake", "smoke", *session.posargs)


@nox.session
def demo(session: nox.Session) -> None:
    """Build cuda, then rehearse GRPO on two nodes, and draw its report."""
    rlbake = ["rlbake", f"--config={os.devnull}"]  # the demo is the same whatever an rlbake.toml here says
    if is_built("rlbake-cuda:latest"):  # a line for each cached step would outnumber the rehearsal's
        session.log("Bringing the cuda image up to date. Its output is shown only if that fails.")
        session.run(sys.executable, "-m", *rlbake, "build", "cuda", silent=True, log=False)
    else:
        run(session, *rlbake, "build", "cuda")
    shutil.rmtree("runs/demo", ignore_errors=True)
    options = ["--nodes=2", "--rehearse", "--offline", "--quiet", "--out=runs/demo"]
    run(session, *rlbake, "run", "cuda", *options, "--", "grpo.sh")
    run(session, *rlbake, "report", "runs/demo", "--html", "runs/demo/report.html")


def is_built(image: str) -> bool:
    docker = shutil.which("docker")
    return bool(docker and not subprocess.run([docker, "image", "inspect", image], capture_output=True).returncode)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure rlbake beside the alternatives; the arguments are those of `python -m benchmarks`."""
    run(session, "benchmarks", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types, import layers, and that the committed Dockerfiles match their templates."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    session.run(Path(sys.executable).with_name("lint-imports"))
    run(session, "rlbake", "render", "--check")


@nox.session(name="test-fast")
def test_fast(session: nox.Session) -> None:
    """Run the tests that need no Docker."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # or every rlbake that a test starts compiles its source again
    run(session, "pytest", *FAST_TESTS, *session.posargs)


@nox.session
def coverage(session: nox.Session) -> None:
    """Run the tests that need no Docker, and report their coverage. Measuring it takes too long for test-fast."""
    run(session, "pytest", *FAST_TESTS, "--cov", "--cov-report=html", *session.posargs)
    total = session.run(sys.executable, "-m", "coverage", "report", "--format=total", silent=True, log=False)
    session.log(f"Line coverage of src and entrypoint is {str(total).strip()}%. See .cov/html/index.html")


@nox.session(name="test-py310")
def test_py310(session: nox.Session) -> None:
    """Run rlboot's tests on Python 3.10, the oldest that it supports."""
    python, ready = PYTHON_310 / "bin/python", PYTHON_310 / "ready"
    tools = ["pytest==9.2.0", "pytest-xdist==3.9.0", "hypothesis==6.168.5"]  # later hypothesis needs Python 3.11
    if not ready.exists() or ready.read_text().split() != tools:
        session.log(f"Installing Python 3.10 from conda-forge into {PYTHON_310}")
        shutil.rmtree(PYTHON_310, ignore_errors=True)
        install_from_conda_forge("python 3.10.*", PYTHON_310)
        run(session, "pip", f"--python={python}", "install", "--quiet", "--disable-pip-version-check", *tools)
        # Not PYTHONPATH, since the tests start rlboot with an empty environment.
        (PYTHON_310 / "lib/python3.10/site-packages/rlboot.pth").write_text(f"{Path('entrypoint').absolute()}\n")
        ready.write_text(" ".join(tools))
    session.run(python, "-m", "pytest", "tests/boot", *PARALLEL, *session.posargs)


def install_from_conda_forge(spec: str, prefix: Path) -> None:
    import rattler

    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = rattler.Channel("conda-forge", rattler.ChannelConfig(alias.rstrip("/") + "/") if alias else None)
    records = asyncio.run(rattler.solve([channel], [spec], virtual_packages=rattler.VirtualPackage.detect()))
    asyncio.run(rattler.install(records, prefix, show_progress=False))


@nox.session(name="test-docker")
def test_docker(session: nox.Session) -> None:
    """Run the tests that need Docker, except the long ones."""
    run(session, "rlbake", "doctor")
    run(session, "pytest", "-m", "docker and not long", *session.posargs)


@nox.session
def test(session: nox.Session) -> None:
    """Run every test except the long ones."""
    if not session.posargs:
        with ThreadPoolExecutor(max_workers=1) as meanwhile:
            for target in ("slim", "cuda"):  # a build mostly waits. If it fails, the tests that need it say why.
                meanwhile.submit(subprocess.run, [sys.executable, "-m", "rlbake", "build", target], capture_output=True)
            test_py310(session)
            test_fast(session)
    run(session, "rlbake", "doctor")
    run(session, "pytest", "-m", "not long" if session.posargs else "docker and not long", *session.posargs)


@nox.session(name="test-all")
def test_all(session: nox.Session) -> None:
    """Run every test."""
    if not session.posargs:
        test(session)
    run(session, "rlbake", "doctor")
    run(session, "pytest", *(session.posargs or ["-m", "long"]))

"""Run a generator in a child process, and collect what it yields until it ends, dies or runs out of time."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rlboot.system.processes import describe_exit

Result = TypeVar("Result")


def run(trial: Callable[[], Iterator[Result]], env: Mapping[str, str], seconds: float) -> tuple[list[Result], str]:
    """The results, and how the child ended if it was cut short. It finds modules where this process does."""
    search = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *sys.path]))
    with tempfile.TemporaryDirectory(prefix="rlboot-trial-") as folder:
        Path(folder, "trial").write_bytes(pickle.dumps(trial))
        child = subprocess.Popen(
            [sys.executable, "-B", "-m", "rltrain.verl.trial.child", folder],
            env={**os.environ, **env, "PYTHONPATH": search},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            ending = describe_exit(code) if (code := child.wait(seconds)) else ""
        except subprocess.TimeoutExpired:
            ending = f"was still running after {seconds:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        return [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.result"))], ending

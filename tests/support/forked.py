"""Run `rlbake` in a process of its own, forked from one that has done the imports: they take a second each time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["pytest", "boto3", "pandas", "pyarrow.parquet", "rlbake.cli", __name__])


def rlbake(arguments, env, cwd, timeout=300):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _SERVER.Process(target=_main, args=(arguments, env, cwd, outputs))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        texts = [path.read_text(errors="replace") for path in outputs]
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _main(arguments, env, cwd, outputs):
    from rlbake.cli import main

    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    main()

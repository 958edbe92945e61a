"""python -m rltrain.script.entrypoint KEY COMMAND: start a submitted job as if its script had started it.

Ray may run this on any node, and logs its command line. So the script's exports wait under KEY in the head's memory.
"""

import json
import os
import secrets
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlboot.specs import script
from rlboot.specs.script import Start
from rltrain.script.exports import SEARCH_PATHS, Exports

_NAMESPACE = b"rlboot"
# Ray's daemons started without these, or the script may have changed them.
_RLBOOTS = (
    script.OWN_RAY,
    "RLBOOT_GPU_NODES",
    "RLBOOT_GPUS_PER_NODE",
    "RLBOOT_OUTPUT",
    "RLBOOT_SKIP",
    "RLBOOT_MODEL_DIR",
)


def around(command: str, exports: Exports, runtime_env: Mapping[str, Any]) -> list[str]:
    """The entrypoint to submit in place of the command. The job's own runtime env wins over the script."""
    values = {name: os.environ[name] for name in _RLBOOTS if name in os.environ} | exports.values
    values = {name: value for name, value in values.items() if name not in (runtime_env.get("env_vars") or {})}
    folder = None if runtime_env["working_dir"] else exports.folder
    key = secrets.token_hex(8)
    _head().internal_kv_put(key.encode(), json.dumps([values, folder]).encode(), True, _NAMESPACE)
    return ["exec", sys.executable, "-I", "-m", __name__, key, command]


def main(key: str, command: str) -> None:
    env = dict(os.environ)  # before Ray's import adds its own
    values, folder = json.loads(_head().internal_kv_get(key.encode(), _NAMESPACE))
    # What Ray has set for this process alone must not reach the job's workers, so it counts as the start.
    before = {name: value for name, value in env.items() if values.get(name) is None or name in SEARCH_PATHS}
    start = Start(before, str(Path.cwd()))
    for name, value in values.items():
        own = env.pop(name, "")
        rays = [entry for entry in own.split(":") if name in SEARCH_PATHS and "/runtime_resources/" in entry]
        if entries := rays + ([] if value is None else [value]):
            env[name] = ":".join(entries)
    if folder:
        with suppress(OSError):  # it may be on the head alone
            os.chdir(folder)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execve("/bin/sh", ["/bin/sh", "-c", command], start.save(env))


def _head() -> Any:
    from ray._raylet import GcsClient

    return GcsClient(address=os.environ["RAY_ADDRESS"])


if __name__ == "__main__":
    main(*sys.argv[1:])

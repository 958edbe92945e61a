"""Temporary files on every node. `python -m rltrain.verl.scratch PATH` removes one from every node."""

import atexit
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rlboot.specs.events import Scratch, emit
from rlboot.util.console import say_now
from rltrain.verl.nodes import Nodes

_REMOVAL_TIMEOUT = 30


def remove_later(nodes: Nodes, path: Path, *, is_borrowed: bool) -> None:
    """Each node's rlboot removes it when the attempt ends. Borrowed nodes have none, so there the launcher does."""
    if is_borrowed:
        atexit.register(_remove_in_a_child, path)
    else:
        nodes.each(emit, Scratch(str(path)))


def _remove_in_a_child(path: Path) -> None:
    """Connecting to Ray starts threads, which Python forbids while it exits."""
    with suppress(subprocess.SubprocessError):
        command = [sys.executable, "-m", "rltrain.verl.scratch", str(path)]
        subprocess.run(command, capture_output=True, check=True, timeout=_REMOVAL_TIMEOUT)
        return
    say_now(f"warning: could not remove {path} from Ray's nodes. Remove it yourself.")


def main(path: Path) -> None:
    with Nodes.connected() as nodes:
        nodes.each(shutil.rmtree, path, True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

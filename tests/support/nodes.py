"""Real rlboot processes on this machine, as nodes on loopback. Their runtime is torchrun's, which starts no daemon."""

import json
import os
import subprocess
import sys
from pathlib import Path

from rlboot.system.network import free_port
from support.programs import eventually

# Outside an image there is no manifest to name the trainer.
_RLBOOT = """
import pathlib, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
from rlboot.specs import image
from rlboot.supervisor import leftovers
image._MANIFEST = pathlib.Path(sys.argv.pop(1))
leftovers.SECONDS_FOR_A_SCRIPT, leftovers.SECONDS_FOR_A_LIKELY_TRAINER = 3, 6
import rlboot.__main__
"""


class Node:
    def __init__(self, folder, rank, command, env, cwd):
        self.output, self._log = Path(env["RLBOOT_OUTPUT"]), folder / f"node-{rank}.log"
        with self._log.open("wb") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                [sys.executable, "-c", _RLBOOT, folder / "image.json", *command], env=env, cwd=cwd, **pipes
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def exit_code(self):
        return self.process.wait(60)

    @property
    def report(self):
        self.process.wait(60)
        return json.loads((self.output / "report.json").read_text())

    def await_log(self, text):
        eventually(lambda: text in self.log, 60)


class Nodes:
    def __init__(self, folder):
        self.folder, self._started = folder, []
        self._ports = {"RLBOOT_PORT": str(free_port()), "RLBOOT_TRAINER_PORT": str(free_port())}
        (folder / "image.json").write_text('{"trainer": "trl"}')
        (folder / "tmp").mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for node in self._started:
            node.process.terminate()
            node.process.wait(30)
            print(node.log)  # pytest shows it if the test failed

    def start(self, script, rank=0, size=1, cwd=None, **env):
        env = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "PYTHONPATH": ":".join([str(self.folder), str(Path(__file__).parents[2] / "entrypoint")]),
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder / "tmp"),
            "RLBOOT_NODES": str(size),
            "RLBOOT_RANK": str(rank),
            "RLBOOT_HEAD": "127.0.0.1",
            "RLBOOT_OUTPUT": str(self.folder / f"output-{rank}"),
            "RLBOOT_MODEL_DIR": str(self.folder / "model"),
            **self._ports,
            **env,
        }
        self._started.append(Node(self.folder, rank, ["bash", "-c", script], env, cwd or self.folder))
        return self._started[-1]

"""What rlboot tells the Python processes of a Ray job's script, so that they can pass on what the script changes."""

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

FOLDER = "RLBOOT_ATTEMPT_DIR"  # on each node, private, and removed when the attempt ends
START = "RLBOOT_SCRIPT_START"  # names a file that holds a Start
OWN_RAY = "RLBOOT_RAY_ADDRESS"  # set if rlboot started the cluster. The script may overwrite RAY_ADDRESS.
RECIPE_SIZES = "RLBOOT_RECIPE_SIZES"  # from a recipe: those of its settings that the launcher may fit to the GPUs
REHEARSAL = "RLBOOT_REHEARSAL_ENV"  # NAME=VALUE words that no export may undo


@dataclass(frozen=True)
class Start:
    """The variables and the working folder that a script started with."""

    env: Mapping[str, str]
    folder: str

    @classmethod
    def load(cls) -> "Start":
        return cls(**json.loads(Path(os.environ[START]).read_bytes()))

    def save(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns `env`, with the variable that names the file."""
        with tempfile.NamedTemporaryFile("w", prefix="start-", dir=env[FOLDER], delete=False) as file:
            json.dump(asdict(self), file)
        return {**env, START: file.name}

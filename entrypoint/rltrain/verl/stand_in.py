"""What a rehearsal puts in place of the user's settings and model, for RL and for SFT."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from rlboot.specs.findings import NOT_REHEARSED, REHEARSAL, Finding
from rlboot.specs.model import Model
from rltrain.verl.run import VerlRun

WHAT_IT_NEEDS = "Mount or bake a folder with config.json and the tokenizer. The weights may be left out."


def change(run: VerlRun, settings: Mapping[str, object]) -> Iterator[Finding]:
    for key, value in settings.items():
        if (before := run.config[key]) != value:
            yield Finding(REHEARSAL, run.config.put(key, value) + ("" if before is None else f" (was {before})"))


def make(run: VerlRun, section: str, folder: Path) -> None:
    """A tiny model with the architecture and the tokenizer of that section's. Raises RuntimeError."""
    config = run.config
    names = [config[f"{section}.{key}"] or config[f"{section}.path"] for key in ("hf_config_path", "tokenizer_path")]
    sources = [str(path) if (path := run.cluster.path(name)).exists() else name for name in names]
    trust = str(int(bool(config[f"{section}.trust_remote_code"])))
    command = [sys.executable, "-m", "rltrain.tiny.twin", *sources, str(folder), trust]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"Could not make a tiny {names[0]}: {done.stderr.strip()[-240:]}")


def use(run: VerlRun, section: str, real: Model, tiny: Path) -> Iterator[Finding]:
    size = f"is too large for CPUs, at about {(real.parameters or 0) / 1e9:.2g}B"
    reason = size if real.has_weights else "has no weights here"
    yield Finding(REHEARSAL, f"{real.name} {reason}. A tiny random model of the same architecture replaces it.")
    yield Finding(NOT_REHEARSED, "the real model")
    yield from change(run, {f"{section}.path": str(tiny), f"{section}.hf_config_path": None})

"""Replace the exported model in a folder, which may also hold files of the user's."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlboot.system import uploads

CONFIG = "config.json"  # it leaves first and arrives last, so a folder that has one is complete
WEIGHTS = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")
_MANIFEST = ".rlboot-export.json"  # the names of the files that the last export wrote
_PREFIX = ".rlboot-"
# What counts as part of a model that has no manifest.
_STANDARD_FILES = (
    *("generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "added_tokens.json"),
    *("special_tokens_map.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model", "*processor_config.json"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja", "lora_adapter/*"),
    *("configuration_*.py", "modeling_*.py", "tokenization_*.py", "*processing_*.py"),
)


@contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """A temporary folder on the destination's disk. Exports to one destination take turns."""
    destination.mkdir(parents=True, exist_ok=True)
    lock = os.open(destination, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network disks have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=destination) as folder:
            yield Path(folder)
    finally:
        os.close(lock)


def replace(destination: Path, model: Path) -> None:
    """Move the model's files in. On an error the previous model is put back; after a kill it is in a hidden folder."""
    names = [str(path.relative_to(model)) for path in uploads.files(model)]
    (model / _MANIFEST).write_text(json.dumps(sorted(names)))
    new = [_MANIFEST, *sorted(names, key=lambda name: name == CONFIG)]
    for name in new:
        (model / name).chmod(0o644)  # safetensors writes for the owner alone
    old = [name for name in {*_previous_files(destination), *new} if (destination / name).is_file()]
    old.sort(key=lambda name: (name != CONFIG, name == _MANIFEST))
    backup = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}previous-", dir=destination))
    moves = [(destination / name, backup / name) for name in old] + [(model / name, destination / name) for name in new]
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        shutil.rmtree(backup)
        raise
    for folder in {parent for name in old for parent in Path(name).parents[:-1]}:
        with suppress(OSError):  # it is not empty
            (destination / folder).rmdir()
    for folder in destination.glob(f"{_PREFIX}*"):  # the backup, and whatever a killed export left
        if folder.is_dir() and folder not in model.parents:
            shutil.rmtree(folder, ignore_errors=True)


def _previous_files(destination: Path) -> list[str]:
    def matching(patterns: tuple[str, ...]) -> list[str]:
        return [str(path.relative_to(destination)) for pattern in patterns for path in destination.glob(pattern)]

    weights = matching(WEIGHTS)
    with suppress(OSError, ValueError, TypeError):
        listed = map(Path, json.loads((destination / _MANIFEST).read_text()))
        return [*weights, *(str(path) for path in listed if not path.is_absolute() and ".." not in path.parts)]
    had_a_model = weights or any(destination.glob(f"{_PREFIX}previous-*"))
    return [*weights, *matching(_STANDARD_FILES)] if had_a_model else []

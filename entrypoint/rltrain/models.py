"""Find a model's config.json, in a folder or on the Hub."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from rlboot.specs.model import Model


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))


def find(name: str, folder: Path, overrides: Mapping[str, Any], *, may_download: bool) -> Model | None:
    """`folder` is where the trainer would look for that name."""
    if folder.is_dir():
        file = folder / "config.json"
        has_weights = any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir())
    elif is_hub_id(name) and (fetched := _from_the_hub(name, may_download=may_download)):
        file, has_weights = fetched, True
    else:
        return None
    with suppress(OSError, ValueError):
        config = {**json.loads(file.read_bytes()), **overrides.get("model_config", overrides)}
        return Model.of(name, config, has_weights=has_weights)
    return None


@cache
def _from_the_hub(name: str, *, may_download: bool) -> Path | None:
    import huggingface_hub

    with suppress(Exception):  # the trainer will report the error itself
        return Path(huggingface_hub.hf_hub_download(name, "config.json", local_files_only=not may_download))
    return None

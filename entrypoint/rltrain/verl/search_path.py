"""What rlbake adds to the search path of every Hydra app: its callback, and folders that a checkout of verl has."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlboot.specs import events
from rltrain.hook import LAUNCHED

_CALLBACKS_CONFIG = Path(__file__).with_name("hydra_config")
_IN_A_CHECKOUT = re.compile(r"file://(?:\./)?verl/([\w/]+)")


def extend(search_path: Any) -> None:
    sources = [each.path for each in search_path.get_path() if each.provider == "main"]
    sources += re.findall(r"\0(?:--config-dir|-cd)[=\0]([^\0]+)", "\0".join(sys.argv))
    for folder in dict.fromkeys(found for source in sources for found in _folders_of_a_checkout(source)):
        search_path.append("rlbake", f"file://{folder}")
    if events.VARIABLE in os.environ and LAUNCHED not in os.environ:
        search_path.prepend("rlbake", f"file://{_CALLBACKS_CONFIG}")


def folder_of(source: str) -> Path:
    """The folder of one entry of a search path."""
    if not source.startswith("pkg://"):
        return Path(source.removeprefix("file://")).absolute()
    top, *below = re.split(r"[./]", source.removeprefix("pkg://"))
    places = spec.submodule_search_locations if (spec := find_spec(top)) else None
    return next(filter(Path.is_dir, (Path(place, *below) for place in places or ())), Path(os.devnull))


def _folders_of_a_checkout(source: str) -> Iterator[Path]:
    """`file://verl/trainer/config` assumes that the working folder is a checkout of verl. The package has it too."""
    with suppress(OSError, ValueError):
        for file in folder_of(source).glob("*.yaml"):
            for part in _IN_A_CHECKOUT.findall(file.read_text(errors="replace")):
                if not Path("verl", part).is_dir() and (installed := folder_of(f"pkg://verl/{part}")).is_dir():
                    yield installed

"""Divide a checkpoint among the nodes' uploaders. Nothing here reaches S3."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlboot.specs import events, folders
from rlboot.specs.events import History, Part, Upload
from rlboot.specs.findings import Finding, warning
from rlboot.specs.settings import Settings

_NO_UPLOADER = "Set it on the job, and not in its script."
RESUMED = "resumed"  # begins the name of a save that S3 may have already


def uri() -> str | None:
    """None without an uploader, as when only the job's script has set the variable."""
    has_uploader = Path(os.environ.get(events.VARIABLE) or os.devnull).with_name(events.HEARTBEAT).exists()
    return Settings.read(os.environ).checkpoint_uri if has_uploader else None


def prefix_of(folder: Path) -> str:
    """Each folder has its own, since a script may train several models."""
    root = folders.CHECKPOINTS if folder.is_relative_to(folders.CHECKPOINTS) else "/"
    return os.path.normpath("checkpoints" / folder.absolute().relative_to(root))


def divide(step: Path, holdings: Sequence[Mapping[str, int]], save: str, keep: int, owner: str = "") -> list[Upload]:
    """`holdings` has each node's files, with their sizes. One that several have goes to the least loaded."""
    shares: list[list[str]] = [[] for _ in holdings]
    loads, holders = [0] * len(holdings), dict[str, list[int]]()
    for node, files in enumerate(holdings):
        for name in files:
            holders.setdefault(name, []).append(node)
    for name in sorted(holders):
        node = min(holders[name], key=loads.__getitem__)
        shares[node].append(name)
        loads[node] += holdings[node][name]
    return [
        Upload(str(step), tuple(names), prefix_of(step), Part(save, number, len(shares), keep, owner))
        for number, names in enumerate(shares, 1)
    ]


def last_save() -> str | None:
    """The last that this node's uploader was given."""
    return next((each.part.save for each in reversed(_history().uploads) if each.part), None)


def is_busy() -> bool:
    """While any node is, a save is left out. Nodes that each chose for themselves might never complete a step."""
    history = _history()
    silence = time.time() - history.path.with_name(events.HEARTBEAT).stat().st_mtime
    return history.uploaded.upload < len(history.uploads) and silence < events.SECONDS_BETWEEN_HEARTBEATS


def left_out(step: Path) -> Finding:
    message = f"{step.name} does not go to {uri()}, since the save before it is still on its way."
    return warning(message, "Save less often, or give the nodes a faster way to S3.")


def not_covered(fix: str) -> Finding:
    return warning("This trainer's checkpoints do not go to RLBOOT_CHECKPOINT_URI.", fix if uri() else _NO_UPLOADER)


def goes_with_its_node(folder: Path) -> Finding:
    message = f"The nodes do not share {folder}, so a lost node takes its part of every checkpoint with it."
    return warning(message, "To resume after that, set RLBOOT_CHECKPOINT_URI, or save to a shared disk.")


def _history() -> History:
    return History(Path(os.environ[events.VARIABLE])).refresh()

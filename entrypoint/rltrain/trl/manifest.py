"""Compare a checkpoint's files on this node with its manifest."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlboot.specs.trl_checkpoints import MANIFEST
from rlboot.system import uploads


def sizes_in(step: Path) -> dict[str, int]:
    files = [path for path in uploads.files(step) if path.name != MANIFEST]
    return {str(path.relative_to(step)): path.stat().st_size for path in files}


def if_complete(step: Path) -> dict[str, Any] | None:
    """Who saved the step, if it is complete on this node."""
    with suppress(OSError, ValueError, LookupError):
        manifest: dict[str, Any] = json.loads((step / MANIFEST).read_bytes())
        # Earlier releases listed the markers too.
        sizes = {name: size for name, size in manifest.pop("sizes").items() if not uploads.is_marker(name)}
        return manifest if sizes.items() <= sizes_in(step).items() else None
    return None

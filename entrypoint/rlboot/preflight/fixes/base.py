"""What a fix is."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rlboot.state import Attempt


@dataclass(frozen=True)
class Change:
    note: str
    env: dict[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()
    ray_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fix:
    name: str
    meaning: str
    make: Callable[[Attempt], Change | None]
    is_for_ray: bool = False


def local_temp() -> str | None:
    """/tmp where it can be written: a scheduler's TMPDIR may be long, or on a shared disk."""
    return "/tmp" if os.access("/tmp", os.W_OK) else None


def spare_folder(attempt: Attempt, purpose: str, parent: str | None = None) -> Path:
    """The same in every attempt, since the fork server has read its path."""
    made = attempt.node.spare_folders
    if purpose not in made:
        made[purpose] = Path(tempfile.mkdtemp(prefix=f"rlboot-{purpose}-", dir=parent))
    return made[purpose]

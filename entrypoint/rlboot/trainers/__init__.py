"""What rlboot knows about each kind of trainer. An image's manifest names its kind, which is a module here."""

from rlboot.specs.image import Image
from rlboot.trainers.base import Trainer
from rlboot.util.plugins import offered_as

__all__ = ["KINDS", "Trainer", "of"]

KINDS: dict[str, type[Trainer]] = offered_as("TRAINER", __name__)


def of(image: Image) -> Trainer:
    return KINDS.get(image.trainer or "", Trainer)()

"""What rlboot knows about each kind of trainer. An image's manifest names its kind."""

from rlboot.specs.image import Image
from rlboot.trainers.base import NoTrainer, Trainer
from rlboot.trainers.trl import Trl
from rlboot.trainers.verl import Verl

__all__ = ["KINDS", "Trainer", "of"]

KINDS: dict[str, type[Trainer]] = {"trl": Trl, "verl": Verl}


def of(image: Image) -> Trainer:
    return KINDS.get(image.trainer or "", NoTrainer)()

"""What a user adds to a target. Each module here reads one kind of flag, and fetches what it names."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rlbake.errors import BadInputError
from rlbake.image.extras.checkout import Checkout
from rlbake.image.extras.datasets import Dataset
from rlbake.image.extras.models import Model
from rlbake.image.extras.packages import Wheel
from rlbake.image.targets import Target


@dataclass(frozen=True)
class Extras:
    pip: tuple[str, ...] = ()
    src: Path | None = None
    base: str | None = None
    efa: bool = False
    flash_attn: Wheel | None = None
    verl: Checkout | None = None
    models: tuple[Model, ...] = ()
    datasets: tuple[Dataset, ...] = ()
    configs: tuple[Path, ...] = ()  # rlbake's own settings, which stay out of all the above

    def __post_init__(self) -> None:
        paths = Counter([*(model.path for model in self.models), *(dataset.path for dataset in self.datasets)])
        for path, uses in paths.items():
            if uses > 1 or any(other.startswith(f"{path}/") for other in paths):
                raise BadInputError(
                    f"Two models or data sets would be baked into {path}.", "Rename one, or leave it out."
                )


def check_flags(target: Target, *, efa: bool, flash_attn: bool, verl: bool) -> None:
    is_nvidia = bool(target.gpu and target.gpu.vendor == "nvidia")
    for flag, is_unsupported, reason in (
        ("--efa", efa and not is_nvidia, "AWS's plug-in is for NVIDIA GPUs"),
        ("--flash-attn", flash_attn and not is_nvidia, "it is for the CUDA targets"),
        ("--verl", verl and target.trainer != "verl", "that target does not include verl's dependencies"),
    ):
        if is_unsupported:
            raise BadInputError(f"{flag} cannot be used with {target.name}: {reason}.", "Leave it out, or choose cuda.")

"""AWS's GPU instances."""

from dataclasses import dataclass

from rlbake.errors import BadInputError, did_you_mean

_G_SIZES = {1: ("", "2", "4", "8", "16"), 4: ("12", "24"), 8: ("48",)}
# For each family: the MiB per GPU, and its instance sizes by GPU count.
_FAMILIES: dict[str, tuple[int, dict[int, tuple[str, ...]]]] = {
    "g5": (22888, _G_SIZES),
    "g6": (22888, _G_SIZES),
    "g6e": (45776, _G_SIZES),
    "g7e": (98304, {1: ("2", "4", "8"), 2: ("12",), 4: ("24",), 8: ("48",)}),
    "p4d": (40960, {8: ("24",)}),
    "p4de": (81920, {8: ("24",)}),
    "p5": (81920, {1: ("4",), 8: ("48",)}),
    "p5e": (144384, {8: ("48",)}),
    "p5en": (144384, {8: ("48",)}),
    "p6-b200": (183359, {8: ("48",)}),
    "p6-b300": (275040, {8: ("48",)}),
}


@dataclass(frozen=True)
class Hardware:
    """The GPUs of one node."""

    gpus: int
    mebibytes: int = 0  # on each GPU, if that is known


INSTANCES = {
    f"{family}.{size}xlarge": Hardware(gpus, mebibytes)
    for family, (mebibytes, sizes) in _FAMILIES.items()
    for gpus in sizes
    for size in sizes[gpus]
}


def lookup(name: str) -> Hardware | None:
    return INSTANCES.get(name.strip().lower().removeprefix("ml."))


def find(name: str) -> Hardware:
    if hardware := lookup(name):
        return hardware
    guess = did_you_mean(name, INSTANCES)
    raise BadInputError(f"Unknown GPU instance type {name[:40]!r}.", f"{guess}For any other machine, pass --gpus.")

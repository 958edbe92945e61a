"""GPUs, and AWS's instances that have them."""

from dataclasses import dataclass

from rlbake.errors import BadInputError, did_you_mean

# The MiB of each.
GPU_TYPES = {
    "a10g": 22888,
    "l4": 22888,
    "l40s": 45776,
    "rtx-pro-6000": 98304,
    "a100-40gb": 40960,
    "a100": 81920,
    "h100": 81920,
    "h200": 144384,
    "b200": 183359,
    "b300": 275040,
    "mi300x": 196608,
    "mi325x": 262144,
}
_G_SIZES = {1: ("", "2", "4", "8", "16"), 4: ("12", "24"), 8: ("48",)}
# For each family: its GPU, and its instance sizes by GPU count.
_FAMILIES: dict[str, tuple[str, dict[int, tuple[str, ...]]]] = {
    "g5": ("a10g", _G_SIZES),
    "g6": ("l4", _G_SIZES),
    "g6e": ("l40s", _G_SIZES),
    "g7e": ("rtx-pro-6000", {1: ("2", "4", "8"), 2: ("12",), 4: ("24",), 8: ("48",)}),
    "p4d": ("a100-40gb", {8: ("24",)}),
    "p4de": ("a100", {8: ("24",)}),
    "p5": ("h100", {1: ("4",), 8: ("48",)}),
    "p5e": ("h200", {8: ("48",)}),
    "p5en": ("h200", {8: ("48",)}),
    "p6-b200": ("b200", {8: ("48",)}),
    "p6-b300": ("b300", {8: ("48",)}),
}


@dataclass(frozen=True)
class Hardware:
    """The GPUs of one node."""

    gpus: int
    mebibytes: int = 0  # on each GPU, if that is known


INSTANCES = {
    f"{family}.{size}xlarge": Hardware(gpus, GPU_TYPES[gpu])
    for family, (gpu, sizes) in _FAMILIES.items()
    for gpus in sizes
    for size in sizes[gpus]
}


def lookup(name: str) -> Hardware | None:
    return INSTANCES.get(name.strip().lower().removeprefix("ml."))


def find(name: str) -> Hardware:
    if hardware := lookup(name):
        return hardware
    guess = did_you_mean(name, INSTANCES)
    raise BadInputError(
        f"Unknown GPU instance type {name[:40]!r}.", f"{guess}For any other machine, pass --gpus and --gpu-type."
    )

"""What is known of a node's GPUs, whoever made them."""

from dataclasses import dataclass

MEMORY = "RLBOOT_GPU_MEMORY"  # bytes on each GPU, or 0 if that is not known
# A shell command, since it also runs on the nodes of a borrowed Ray cluster, which may not have rlboot.
PRINT_MEBIBYTES = (
    "timeout 60 nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits;"
    " awk '{print int($1 / 1048576)}' /sys/class/drm/card*/device/mem_info_vram_total"
)


@dataclass(frozen=True)
class Gpus:
    count: int = 0
    models: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    driver: str | None = None
    vendor: str | None = None
    # AMD: the numbers of the chosen GPUs, when the variables choose others than the first few.
    subset: tuple[int, ...] | None = None
    # AMD: the id of the group without which this user may not open them.
    missing_group: int | None = None

    @property
    def driver_branch(self) -> int:
        """As in 580 for NVIDIA's 580.65.06, or 0 if it is not known."""
        major = (self.driver or "").partition(".")[0]
        return int(major) if major.isdecimal() else 0


def largest_memory(printed: str) -> int:
    """In bytes, from what PRINT_MEBIBYTES prints."""
    return max((int(line) << 20 for line in printed.splitlines() if line.isdecimal()), default=0)


def runs_on(built: str, gpu: str) -> bool:
    """NVIDIA's machine code runs on its own major version, from its own minor upwards. AMD's runs on one chip."""
    if not (built.startswith("sm_") and gpu.startswith("sm_")):
        return built == gpu
    if built.endswith("a"):  # it uses instructions that no other chip has
        return capability(built) == capability(gpu)
    return capability(built)[0] == capability(gpu)[0] and capability(built) <= capability(gpu)


def capability(architecture: str) -> tuple[int, int]:
    return divmod(int("".join(filter(str.isdecimal, architecture)) or 0), 10)

import pytest

from rlboot.specs.gpus import Gpus, runs_on
from rlboot.system.gpus.nvidia import from_nvidia_smi

LISTING = """\
GPU-aaaa-1, 580.65.06, 8.9, NVIDIA L40S
GPU-bbbb-2, 580.65.06, 8.9, NVIDIA L40S
GPU-cccc-3, 580.65.06, 9.0, NVIDIA H100 80GB HBM3
"""


def test_nvidia_smi_gives_models_architectures_and_driver():
    expected = Gpus(3, ("NVIDIA H100 80GB HBM3", "NVIDIA L40S"), ("sm_89", "sm_90"), "580.65.06", "nvidia")
    assert from_nvidia_smi(LISTING, None) == expected


@pytest.mark.parametrize(
    ("visible", "count"), [("", 0), ("-1", 0), ("2", 1), ("0, 1", 2), ("0,7,1", 1), ("GPU-cccc", 1)]
)
def test_cuda_visible_devices_narrows_the_count(visible, count):
    assert from_nvidia_smi(LISTING, visible).count == count


@pytest.mark.parametrize(
    ("built", "gpu", "runs"),
    [
        ("sm_86", "sm_89", True),
        ("sm_89", "sm_86", False),
        ("sm_80", "sm_90", False),
        ("sm_90a", "sm_90", True),
        ("sm_100a", "sm_103", False),
        ("gfx942", "gfx942", True),
        ("gfx90a", "gfx90c", False),
    ],
)
def test_which_machine_code_runs_where(built, gpu, runs):
    assert runs_on(built, gpu) is runs

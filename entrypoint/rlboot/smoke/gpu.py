"""The gpu tier: every part of a training step, on the real devices. With no GPU it fails."""

import os
from collections.abc import Iterator
from functools import partial

from rlboot.smoke import training
from rlboot.smoke.base import Check, FailedError, answer_of
from rlboot.specs import folders
from rlboot.specs.image import Image


def checks(image: Image) -> Iterator[Check]:
    yield Check("devices", lambda: devices(image), is_prerequisite=True)
    # A target that is made for NVIDIA always has flash-attn. On any other image, the recipes do without.
    has_flash_attn = "flash-attn" in image.versions() or (image.gpu and image.gpu.libraries)
    for name in ("matmul", *(["flash-attn"] if has_flash_attn else []), "triton", "all-reduce"):
        yield Check(name, partial(on_each_device, "cuda", name))
    if image.engine:
        yield Check("engine", partial(on_each_device, "cuda", "engine", image.engine, str(folders.TINY / "gpu-model")))
    yield from training.on_gpus(image)


def on_each_device(device: str, check: str, *arguments: str) -> str:
    answer = answer_of("smoke_devices", device, check, *arguments)
    if not isinstance(answer, dict):
        raise FailedError("the check ended without a result")
    if not answer["passed"]:
        raise FailedError(answer["detail"])
    return str(answer["detail"])


def devices(image: Image) -> str:
    if not image.gpu:
        raise FailedError("this image is not made for GPUs")
    if os.environ["RLBOOT_GPU_NODES"] == "0" or os.environ.get("RLBOOT_REHEARSE") == "1":
        raise FailedError(f"No node has a GPU. This tier needs a host with {image.gpu.vendor.upper()} GPUs")
    return on_each_device("cuda", "devices")

"""The gpu tier: every part of a training step, on the real devices. With no GPU it fails."""

import os
from collections.abc import Iterator
from functools import partial

from rlboot.smoke import training
from rlboot.smoke.base import Check, FailedError, answer_of, is_on_the_head
from rlboot.specs import folders
from rlboot.specs.image import Image


def checks(image: Image) -> Iterator[Check]:
    yield Check("devices", lambda: _devices(image), is_prerequisite=True)
    # A target that is made for NVIDIA always has flash-attn. On any other image, the recipes do without.
    has_flash_attn = "flash-attn" in image.versions() or (image.gpu and image.gpu.libraries)
    for name in ("matmul", *(["flash-attn"] if has_flash_attn else []), "triton", "all-reduce"):
        yield Check(name, partial(in_ray_actors, "cuda", name))
    if image.engine:
        yield Check("engine", partial(in_ray_actors, "cuda", "engine", image.engine, str(folders.TINY / "gpu-model")))
    if image.trainer:
        yield Check("training", lambda: _training(image))


def in_ray_actors(device: str, check: str, *arguments: str) -> str:
    answer = answer_of("smoke_cluster", device, check, *arguments)
    if not isinstance(answer, dict):
        raise FailedError("the check ended without a result")
    if not answer["passed"]:
        raise FailedError(answer["detail"])
    return str(answer["detail"])


def _devices(image: Image) -> str:
    if not image.gpu:
        raise FailedError("this image is not made for GPUs")
    if os.environ["RLBOOT_GPU_NODES"] == "0" or os.environ.get("RLBOOT_REHEARSE") == "1":
        raise FailedError(f"No node has a GPU. This tier needs a host with {image.gpu.vendor.upper()} GPUs")
    return in_ray_actors("cuda", "devices")


def _training(image: Image) -> str:
    rewards = training.require_steps(training.train(image, on_gpus=True), 2 * is_on_the_head())
    return f"{len(rewards)} GRPO steps with {image.engine}"

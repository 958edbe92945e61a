"""The sim tier: the gpu tier's engine and training, on the simulated GPUs that `rlbake smoke` mounts."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial

from rlboot import trainers
from rlboot.smoke import gpu, training
from rlboot.smoke.base import Check, FailedError, output_of
from rlboot.specs import folders
from rlboot.specs.image import Image
from rlboot.specs.smoke import SIMULATED_GPU, SIMULATED_GPUS


def install(image: Image) -> dict[str, str]:
    """Returns the variables with which a process sees the simulated GPUs."""
    if not (program := folders.SIMULATOR / "install.py").exists():
        raise FailedError("the simulator is in no image. Run `rlbake smoke IMAGE --tier sim`, which mounts it")
    gpus = 2 if trainers.of(image).can_use_a_server else 1
    model = os.environ.get(SIMULATED_GPU, SIMULATED_GPUS[0])
    return dict(json.loads(output_of([sys.executable, str(program), model, str(gpus)]).splitlines()[-1]))


def checks(image: Image) -> Iterator[Check]:
    yield Check("devices", lambda: gpu.devices(image), is_prerequisite=True)
    yield Check("engine", partial(_engine, image))
    yield from training.on_gpus(image, is_simulated=True)


def _engine(image: Image) -> str:
    if not image.engine:
        raise FailedError("this image has neither vLLM nor SGLang")
    return gpu.on_each_device("cuda", "engine", image.engine, str(folders.TINY / "gpu-model"))

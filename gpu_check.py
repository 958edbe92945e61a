"""`make gpu-check`: the gpu tier's checks, from a checkout, with the packages that this Python has.

It needs no Docker and no network, and installs nothing.
"""

import json
import os
import site
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rlboot.smoke import base, gpu, training
from rlboot.smoke.base import FailedError, output_of
from rlboot.specs.image import Image
from rlboot.trainers.verl import Verl

_ROOT = Path(__file__).resolve().parent
_SECONDS_ALLOWED = 570  # for all the checks together
_COUNT_GPUS = "import torch; print(torch.cuda.device_count(), 'amd' if torch.version.hip else 'nvidia')"
_TINY_MODEL = ("transformers", "pandas", "pyarrow")


def _isolate(scratch: Path) -> None:
    """As an image does: put the recipes on the path, and keep every library from the network."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the clouds where it runs
    (scratch / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (scratch / "python3").chmod(0o755)
    programs = (scratch, _ROOT / "scripts", Path(sys.executable).parent, os.environ["PATH"])
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(scratch), "PATH": ":".join(map(str, programs))}
    os.environ |= dict.fromkeys(("HF_HUB_OFFLINE", "DO_NOT_TRACK", "VLLM_NO_USAGE_STATS", "RLBOOT_GPU_NODES"), "1")
    os.environ.pop("RAY_ADDRESS", None)
    os.chdir(scratch)  # Hydra leaves a folder where it runs


def _tiny(scratch: Path) -> Path:
    if not (folder := scratch / "tiny").exists():
        output_of([sys.executable, "-m", "rltrain.tiny", str(folder)])
    return folder


def _train(scratch: Path, engine: str | None, vendor: str) -> str:
    """With no engine, the rehearsal's sampler generates on the CPU, and only the trainer is on the GPU."""
    variables = {"ENGINE": engine or "cpu", "GPU_VENDOR": vendor, "FLASH_ATTN": int(bool(find_spec("flash_attn")))}
    variables |= {"NODES": 1, "RANK": 0, "HEAD": "127.0.0.1", "OUTPUT": scratch}
    before = [f"RLBOOT_{name}={value}" for name, value in variables.items()]
    before += [] if engine else ["VERL_USE_EXTERNAL_MODULES=rltrain.verl.cpu.register"]
    image = Image(trainer="verl", engine=engine or "a sampler on the CPU")
    return training.two_steps(image, [*before, sys.executable, "-m", "rlboot"], _tiny(scratch))


def _checks(scratch: Path, vendor: str) -> dict[str, tuple[tuple[str, ...], Callable[[], str]]]:
    """Each with the modules that it needs."""
    engine = next(filter(find_spec, ("vllm", "sglang")), None)
    on_each = partial(gpu.on_each_device, "cuda")
    kernels = {"devices": (), "matmul": (), "flash-attn": ("flash_attn",), "triton": ("triton",), "all-reduce": ()}
    return {
        **{name: (modules, partial(on_each, name)) for name, modules in kernels.items()},
        "engine": (
            (engine or "vllm", *_TINY_MODEL),
            lambda: on_each("engine", str(engine), f"{_tiny(scratch)}/gpu-model"),
        ),
        "training": (("verl", "ray", *_TINY_MODEL), partial(_train, scratch, engine, vendor)),
    }


def _gpus() -> tuple[str, str]:
    """How many, and whose."""
    try:
        count, vendor = output_of([sys.executable, "-W", "ignore", "-c", _COUNT_GPUS], show=False).split()[-2:]
    except FailedError as error:
        print(f"Could not ask torch for its GPUs: {error}")
        return "0", ""
    return count, vendor


def main(scratch: Path) -> int:
    base.end_all_within(_SECONDS_ALLOWED)
    _isolate(scratch)
    (gpus, vendor), rows = _gpus(), []
    os.environ["RLBOOT_GPUS_PER_NODE"] = gpus
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": Verl().cpus_needed(int(gpus))})
    for name, (modules, check) in _checks(scratch, vendor).items():
        if lacking := [module for module in ("torch", *modules) if not find_spec(module)] + ["a GPU"] * (gpus == "0"):
            rows.append(("not run", name, f"it lacks {', '.join(lacking)}"))
            continue
        try:
            rows.append(("ok", name, check()))
        except FailedError as error:
            rows.append(("FAILED", name, str(error)))
    print(*(f"{result:<9}{name:<15}{detail}" for result, name, detail in rows), sep="\n")
    results = [result for result, _name, _detail in rows]
    print(f"{results.count('ok')} passed, {results.count('FAILED')} failed, {results.count('not run')} not run.")
    if gpus == "0":
        print(f"{sys.executable} has no torch that sees a GPU. Name another: make gpu-check PYTHON=/path/to/python")
    return int("FAILED" in results or "ok" not in results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        sys.exit(main(Path(folder)))

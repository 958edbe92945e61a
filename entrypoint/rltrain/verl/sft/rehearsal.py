"""Shrink an SFT job to one rank on each node's CPUs. Its data and tokenizer are unchanged."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlboot.specs.findings import NOT_REHEARSED, Finding, problem
from rltrain.verl import datasets, stand_in
from rltrain.verl.run import VerlRun
from rltrain.verl.sft.rules import SEQUENCE, is_fsdp

MAIN = "rltrain.verl.cpu.sft"
_MAX_STEPS, _STEPS = 20, 2
_MAX_PARAMETERS = 200_000_000  # all the nodes are usually on one machine
_ON_CPUS = {
    "trainer.device": "cpu",
    "trainer.logger": ["console"],
    "trainer.resume_mode": "disable",
    "engine.strategy": "fsdp2",
    "engine.model_dtype": "fp32",
    "engine.fsdp_size": -1,
    SEQUENCE: 1,
    **{f"engine.{kind}": False for kind in ("param_offload", "optimizer_offload", "offload_policy")},
    **{f"model.{key}": False for key in ("use_liger", "use_fused_kernels", "enable_activation_offload")},
    "model.override_config.attn_implementation": "sdpa",
    "model.lora_rank": 0,
    "model.lora_adapter_path": None,
    "data.num_workers": 0,
    "data.micro_batch_size_per_gpu": 1,
}


def shrink(run: VerlRun) -> Iterator[Finding]:
    config = run.config
    if not is_fsdp(run):
        message = f"A rehearsal cannot run engine.strategy={config['engine.strategy']}: it supports only FSDP."
        yield problem(message, "`rlbake check` can still check it.")
        return
    asked = config["trainer.total_training_steps"]
    steps = asked if asked and asked <= _MAX_STEPS else _STEPS
    batch = run.nodes * (2 if (datasets.training_rows(run) or 2 * run.nodes) >= 2 * run.nodes else 1)
    sizes = {
        "data.train_batch_size": batch,
        "data.val_max_samples": batch,
        "trainer.total_training_steps": steps,
        "trainer.total_epochs": max(config["trainer.total_epochs"], steps),
    }
    features = {"LoRA": config["model.lora_rank"], "sequence parallelism": config[SEQUENCE] > 1}
    yield from (Finding(NOT_REHEARSED, feature) for feature, is_used in features.items() if is_used)
    yield from stand_in.change(run, {**_ON_CPUS, **sizes})
    yield from _model(run)


def _model(run: VerlRun) -> Iterator[Finding]:
    """Each node makes its own tiny model, from the same seed."""
    config = run.config
    name = str(config["model.hf_config_path"] or config["model.path"])
    if not (model := run.cluster.model(name, config["model.override_config"] or {})):
        message = f"{name} has no config.json here, and none could be downloaded."
        yield problem(message, stand_in.WHAT_IT_NEEDS, "missing-file")
    elif not model.has_weights or (model.parameters or 0) > _MAX_PARAMETERS:
        try:
            stand_in.make(run, "model", folder := Path(tempfile.mkdtemp(dir=run.cluster.scratch)))
            yield from stand_in.use(run, "model", model, folder)
        except RuntimeError as error:
            yield problem(str(error), stand_in.WHAT_IT_NEEDS)

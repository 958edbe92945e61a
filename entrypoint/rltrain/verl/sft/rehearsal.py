"""Shrink an SFT job to one rank on each node's CPUs. Its data and tokenizer are unchanged."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator

from rlboot.specs.findings import REHEARSAL, Finding, problem
from rltrain.verl import datasets, models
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
    yield from _change(run, {**_ON_CPUS, **sizes})
    yield from _model(run)


def _change(run: VerlRun, settings: dict[str, object]) -> Iterator[Finding]:
    for key, value in settings.items():
        if (before := run.config[key]) != value:
            yield Finding(REHEARSAL, run.config.put(key, value) + ("" if before is None else f" (was {before})"))


def _model(run: VerlRun) -> Iterator[Finding]:
    """Each node makes its own tiny model, from the same seed."""
    config = run.config
    sources = [str(config[f"model.{key}"] or config["model.path"]) for key in ("hf_config_path", "tokenizer_path")]
    model = models.find(sources[0], config["model.override_config"] or {}, run.cluster)
    if model and model.has_weights and (model.parameters or 0) <= _MAX_PARAMETERS:
        return
    folder, trust = tempfile.mkdtemp(dir=run.cluster.scratch), str(int(bool(config["model.trust_remote_code"])))
    done = subprocess.run(
        [sys.executable, "-m", "rltrain.tiny.twin", *sources, folder, trust], capture_output=True, text=True
    )
    if done.returncode:
        message = f"Could not make a tiny {sources[0]}: {done.stderr.strip()[-300:]}"
        fix = "Mount or bake a folder with config.json and the tokenizer. The weights may be left out."
        yield problem(message, fix, None if model else "missing-file")
        return
    reason = "is too large for CPUs" if model and model.has_weights else "has no weights here"
    yield Finding(REHEARSAL, f"{sources[0]} {reason}. A tiny random model of the same architecture replaces it.")
    yield from _change(run, {"model.path": folder, "model.hf_config_path": None})

"""Make a job that was written for many GPUs small enough for CPUs. Its data, tokenizer and reward stay."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlboot.specs.findings import REHEARSAL, Finding, problem
from rlboot.system.resources import memory_limit
from rltrain.verl import datasets
from rltrain.verl.job import ENGINES, MODELS, Job
from rltrain.verl.nodes import Nodes, Parcel
from rltrain.verl.spelling import ACTOR, MODEL, REF, ROLLOUT

_MOST_STEPS, _STEPS = 20, 2
_MOST_PARAMETERS = 500_000_000  # beyond this a step takes many minutes
# Fitted to a rehearsal's measured peak: on each node, verl's processes, and copies of the weights for the rollout.
_BYTES_ON_A_NODE, _BYTES_FOR_EACH_COPIED, _BYTES_FOR_EACH_TRAINED = 5e9, 12, 20

_ON_CPUS = {
    "trainer.device": "cpu",
    f"{ROLLOUT}.name": "cpu",
    f"{ROLLOUT}.max_model_len": None,
    f"{ROLLOUT}.checkpoint_engine.backend": "naive",
    f"{MODEL}.lora_rank": 0,
    f"{MODEL}.lora.rank": 0,
    f"{MODEL}.lora_adapter_path": None,
    "ray_kwargs.ray_init.runtime_env.py_executable": None,
    # verl starts eight of each, and every one imports torch.
    f"{ROLLOUT}.agent.num_workers": 1,
    "reward.num_workers": 1,
    "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
    "data.dataloader_num_workers": 0,
    "data.filter_overlong_prompts_workers": 1,
}
_SHORT = {
    "data.gen_batch_size": None,
    "data.val_batch_size": None,
    "data.val_max_samples": 4,
    f"{ROLLOUT}.val_kwargs.n": 1,
    "algorithm.filter_groups.enable": False,  # an untrained model's answers all score alike, so none would be left
    "trainer.critic_warmup": 0,
    "trainer.val_before_train": False,
    "trainer.logger": ["console"],
}


def undivided(job: Job) -> Iterator[Finding]:
    """A script that takes its size from this cluster says nothing of how the real one's GPUs would divide."""
    config = job.config
    is_sized_here = config["trainer.n_gpus_per_node"] in (0, "", 1) or not config["trainer.nnodes"]
    if job.place.is_rehearsal and is_sized_here and not _is_made_for_cpus(job):
        yield from _change(job, _on_one_gpu_each(job))


def paid_job(job: Job) -> Job:
    """The job as the rules should judge it: on the cluster that it was written for."""
    if not job.place.is_rehearsal or _is_made_for_cpus(job) or "shrink" in job.place.skip:
        return job
    return replace(
        job, place=replace(job.place, gpus=(job.gpus_per_node,) * job.nodes + (1,) * job.gpus_in_other_pools)
    )


def shrink(job: Job) -> Iterator[Finding]:
    if not (job.place.is_rehearsal and (nodes := job.place.nodes)):
        return
    if obstacle := _obstacle(job):
        yield problem(f"A rehearsal cannot run {obstacle}.", "`rlbake check` can still check it.")
        return
    if not _is_made_for_cpus(job):
        yield from _change(job, {**_on_one_gpu_each(job), **_ON_CPUS, **_engines(job), **_SHORT, **_sizes(job)})
    yield from _models(job, nodes)


def _is_made_for_cpus(job: Job) -> bool:
    """As the recipes are, in a rehearsal."""
    return bool(job.config[f"{ROLLOUT}.name"] == "cpu")


def _obstacle(job: Job) -> str | None:
    config = job.config
    if not job.is_fsdp:
        return f"{ACTOR}.strategy={config[f'{ACTOR}.strategy']}, but only FSDP"
    if served := [key for key in ("reward.reward_model.enable", "distillation.enabled") if config[key]]:
        return f"{served[0]}, whose model needs a real engine"
    return None if job.is_default_trainer else "any but verl's default trainer, in its sync mode"


def _on_one_gpu_each(job: Job) -> dict[str, object]:
    kinds = ("tensor_model", "data", "expert")
    settings: dict[str, object] = {"trainer.nnodes": len(job.place.gpus), "trainer.n_gpus_per_node": 1}
    settings |= {f"{ROLLOUT}.{kind}_parallel_size": 1 for kind in kinds}
    for role in job.roles if job.is_fsdp else ():
        settings |= {f"{section}.ulysses_sequence_parallel_size": 1 for section in (role, ENGINES[role])}
        settings[f"{ENGINES[role]}.fsdp_size"] = -1
    return settings


def _engines(job: Job) -> dict[str, object]:
    settings: dict[str, object] = {}
    for role in job.roles:
        model, engine = MODELS[role], ENGINES[role]
        settings |= {f"{role}.strategy": "fsdp2", f"{engine}.model_dtype": "fp32"}
        settings |= {f"{engine}.{kind}": False for kind in ("param_offload", "optimizer_offload", "offload_policy")}
        settings |= {f"{model}.{key}": False for key in ("use_liger", "use_fused_kernels", "enable_activation_offload")}
        settings[f"{model}.override_config.attn_implementation"] = "sdpa"
    return settings


def _sizes(job: Job) -> dict[str, object]:
    config, nodes = job.config, len(job.place.gpus)
    prompts = nodes * (2 if (datasets.training_rows(job) or 2 * nodes) >= 2 * nodes else 1)
    response, asked = min(config["data.max_response_length"], 32), config["trainer.total_training_steps"]
    steps = asked if asked and asked <= _MOST_STEPS else _STEPS
    settings = {
        "data.train_batch_size": prompts,
        "data.train_max_samples": min(rows for rows in (config["data.train_max_samples"], 256) if rows > 0),
        "data.max_response_length": response,
        f"{ROLLOUT}.response_length": response,
        f"{ROLLOUT}.n": min(config[f"{ROLLOUT}.n"], 2),
        "trainer.total_training_steps": steps,
        "trainer.total_epochs": max(config["trainer.total_epochs"], steps),
        "trainer.test_freq": min(config["trainer.test_freq"], steps),
        **{f"{role}.ppo_mini_batch_size": prompts for role in job.trained},
    }
    if config["trainer.resume_mode"] == "resume_path":
        settings["trainer.resume_mode"] = "disable"
    for stem in (f"{ACTOR}.ppo", f"{ROLLOUT}.log_prob", f"{REF}.log_prob"):
        if config[key := f"{stem}_micro_batch_size_per_gpu"]:
            settings[key] = 1
    return settings


def _change(job: Job, settings: dict[str, object]) -> Iterator[Finding]:
    for key, value in settings.items():
        if (before := job.config[key]) != value:
            yield Finding(REHEARSAL, job.config.put(key, value) + ("" if before is None else f" (was {before})"))


def _models(job: Job, nodes: Nodes) -> Iterator[Finding]:
    found = {role: job.model(role) for role in job.trained}
    if absent := [f"{MODELS[role]}.path" for role, model in found.items() if not model]:
        message = f"{absent[0]}={job.config[absent[0]]} has no config.json that can be had here."
        yield problem(
            message, "Mount or bake a folder with that and the tokenizer. The weights may be left out.", "missing-file"
        )
        return
    sizes = [model.parameters or 0 for model in found.values() if model]
    # As if all the nodes were on this machine, which they mostly are.
    needed = len(nodes.all) * (_BYTES_ON_A_NODE + _BYTES_FOR_EACH_COPIED * sizes[0]) + _BYTES_FOR_EACH_TRAINED * sum(
        sizes
    )
    is_too_large = max(sizes) > _MOST_PARAMETERS or (needed > memory_limit() and max(sizes) > 10_000_000)
    made: dict[str, Path] = {}
    for role, model in found.items():
        if model and (is_too_large or not model.has_weights):
            if model.name not in made:
                made[model.name] = _tiny_twin(job, nodes, MODELS[role])
            reason = (
                f"is too large for CPUs, at about {(model.parameters or 0) / 1e9:.2g}B"
                if model.has_weights
                else "has no weights here"
            )
            yield Finding(REHEARSAL, f"{model.name} {reason}. A tiny random model of its architecture stands in.")
            yield from _change(
                job, {f"{MODELS[role]}.path": str(made[model.name]), f"{MODELS[role]}.hf_config_path": None}
            )


def _tiny_twin(job: Job, nodes: Nodes, section: str) -> Path:
    """Made here, and carried to the same path on every node."""
    config, folder = job.config, Path(tempfile.mkdtemp(prefix="rlboot-tiny-"))
    names = [config[f"{section}.{key}"] or config[f"{section}.path"] for key in ("hf_config_path", "tokenizer_path")]
    sources = [str(path) if (path := job.place.path(name)).exists() else name for name in names]
    trust = str(int(bool(config[f"{section}.trust_remote_code"])))
    done = subprocess.run(
        [sys.executable, "-m", "rltrain.tiny.twin", *sources, str(folder), trust], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"could not make a tiny {names[0]}: {done.stderr}")
    files, others = [path for path in folder.rglob("*") if path.is_file()], [n for n in nodes.all if n != nodes.here]
    nodes.carry(Parcel(nodes.here, path, path.stat().st_size, node, path) for node in others for path in files)
    return folder

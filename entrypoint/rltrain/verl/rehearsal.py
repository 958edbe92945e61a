"""Shrink a job that was written for many GPUs to run on CPUs. Its data, tokenizer and reward are unchanged."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlboot.specs import folders
from rlboot.specs.findings import NOT_REHEARSED, REHEARSAL, Finding, problem
from rlboot.system import fork_server
from rlboot.system.resources import memory_limit
from rltrain.verl import backends, datasets, scratch, stand_in
from rltrain.verl.backends.fsdp import ENGINES, Fsdp
from rltrain.verl.config_keys import ACTOR, MODEL, REF, ROLLOUT
from rltrain.verl.nodes import FileTransfer, Nodes
from rltrain.verl.run import MODELS, VerlRun

_MAX_STEPS, _STEPS = 20, 2
_MAX_PARAMETERS = 500_000_000  # beyond this a step takes many minutes
# Fitted to a rehearsal's measured peak: on each node, verl's processes, and copies of the weights for the rollout.
_BYTES_PER_NODE, _BYTES_PER_FORKING_NODE = 3.6e9, 1.6e9
_BYTES_PER_COPIED_PARAMETER, _BYTES_PER_TRAINED_PARAMETER = 7, 20

_ON_CPUS = {
    "trainer.device": "cpu",
    f"{ROLLOUT}.name": "cpu",
    f"{ROLLOUT}.max_model_len": None,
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
_SHORT_RUN = {
    "data.val_batch_size": None,
    "data.val_max_samples": 4,
    f"{ROLLOUT}.val_kwargs.n": 1,
    "algorithm.filter_groups.enable": False,  # an untrained model's answers all score alike, so none would be left
    "trainer.critic_warmup": 0,
    "trainer.val_before_train": False,
}
_ONLY_WITH_MEGATRON = (f"{MODEL}.mtp.enable", f"{ROLLOUT}.enable_rollout_routing_replay")
_OFFLINE_LOGGERS = ("tensorboard", "file")
_MAX_RESPONSE = 32
_MAX_RECIPE_SAMPLES, _MAX_TINY_SAMPLES = 8, 512  # in a step: for each node, and on the tiny task in all


def reset_parallelism(run: VerlRun) -> Iterator[Finding]:
    """If the script sizes itself from this cluster, its parallel sizes cannot be checked against the real one."""
    config = run.config
    is_sized_here = config["trainer.n_gpus_per_node"] in (0, "", 1) or not config["trainer.nnodes"]
    if run.cluster.is_rehearsal and (is_sized_here or _is_a_recipe(run)):
        yield from stand_in.change(run, _one_gpu_per_node(run))


def real_run(run: VerlRun) -> VerlRun:
    """The run that the rules should check: on the cluster that it was written for."""
    if not run.cluster.is_rehearsal or _is_a_recipe(run) or "shrink" in run.cluster.skip:
        return run
    return replace(
        run, cluster=replace(run.cluster, gpus=(run.gpus_per_node,) * run.nodes + (1,) * run.gpus_in_other_pools)
    )


def require_a_recent_verl(run: VerlRun) -> Iterator[Finding]:
    if run.cluster.is_rehearsal and run.cluster.nodes and not run.verl.has_platforms:
        message = f"A rehearsal cannot run verl {run.verl.version}, which has no way to train on CPUs."
        yield problem(message, "`rlbake check` tries its imports and the cluster's shape.")


def shrink(run: VerlRun) -> Iterator[Finding]:
    if not (run.cluster.is_rehearsal and (nodes := run.cluster.nodes)):
        return
    if unsupported := _unsupported(run):
        yield problem(f"A rehearsal cannot run {unsupported}.", "`rlbake check` can still check it.")
        return
    yield from (Finding(NOT_REHEARSED, feature) for feature in _unproven(run))
    if not Fsdp.trains(run):
        yield from _swap_in_fsdp(run)
    settings = {**_one_gpu_per_node(run), **_ON_CPUS, **_engines(run), **_SHORT_RUN, **_loggers(run)}
    yield from stand_in.change(run, settings if _is_a_small_recipe(run) else settings | _sizes(run))
    yield from _models(run, nodes)


def _swap_in_fsdp(run: VerlRun) -> Iterator[Finding]:
    yield Finding(REHEARSAL, "Megatron needs GPUs, so FSDP trains in its place, without Megatron's own settings.")
    run.config.use_fsdp(list(ENGINES))
    yield from stand_in.change(run, {key: False for key in _ONLY_WITH_MEGATRON if run.config[key]})


def _is_a_recipe(run: VerlRun) -> bool:
    """In a rehearsal, the recipes configure themselves for CPUs."""
    return bool(run.config[f"{ROLLOUT}.name"] == "cpu")


def _is_the_tiny_task(run: VerlRun) -> bool:
    paths = [run.config[f"{MODEL}.path"], *datasets.names(run, "train")]
    return _is_a_recipe(run) and all(Path(path).is_relative_to(folders.TINY) for path in paths)


def _is_a_small_recipe(run: VerlRun) -> bool:
    """Whether its arguments have left it small."""
    config = run.config
    samples = config["data.train_batch_size"] * config[f"{ROLLOUT}.n"]
    most = _MAX_TINY_SAMPLES if _is_the_tiny_task(run) else _MAX_RECIPE_SAMPLES * len(run.cluster.gpus)
    is_short = config["data.max_response_length"] <= _MAX_RESPONSE
    return _is_a_recipe(run) and samples <= most and is_short and _steps(run) == config["trainer.total_training_steps"]


def _steps(run: VerlRun) -> int:
    asked = run.config["trainer.total_training_steps"]
    return asked if asked and (asked <= _MAX_STEPS or _is_the_tiny_task(run)) else _STEPS


def _unsupported(run: VerlRun) -> str | None:
    config = run.config
    if not (backend := backends.of(run)).can_be_rehearsed:
        return f"{backend}: it supports only FSDP and Megatron"
    if served := [key for key in ("reward.reward_model.enable", "distillation.enabled") if config[key]]:
        return f"{served[0]}, whose model needs a real engine"
    if run.rollout_pool and len(run.cluster.gpus) < 2:
        return "this trainer on one node, since its rollout needs another"
    mode = config[key := "trainer.v1.trainer_mode"]
    return f"{key}={mode}: it supports only sync" if run.is_v1 and mode != "sync" else None


def _unproven(run: VerlRun) -> list[str]:
    """What this job uses, and a rehearsal turns off or cannot bring about."""
    config = run.config
    has_tools = config[f"{ROLLOUT}.multi_turn.enable"] or "tool" in str(config[f"{ROLLOUT}.agent.default_agent_loop"])
    features = {
        "LoRA": run.has_lora,
        "tool calls": has_tools,
        "the filter on groups": config["algorithm.filter_groups.enable"],
        **dict.fromkeys(backends.of(run).unproven(), True),
        "weight sync between nodes": run.rollout_pool,
    }
    return [feature for feature, is_used in features.items() if is_used]


def _one_gpu_per_node(run: VerlRun) -> dict[str, object]:
    kinds = ("tensor_model", "data", "expert")
    settings: dict[str, object] = {"trainer.nnodes": _training_nodes(run), "trainer.n_gpus_per_node": 1}
    if pool := run.rollout_pool:
        settings |= {f"{pool}.nnodes": 1, f"{pool}.n_gpus_per_node": 1}
    settings |= {f"{ROLLOUT}.{kind}_parallel_size": 1 for kind in kinds}
    return {**settings, **backends.of(run).on_one_gpu()}


def _training_nodes(run: VerlRun) -> int:
    return max(1, len(run.cluster.gpus) - bool(run.rollout_pool))


def _loggers(run: VerlRun) -> dict[str, object]:
    asked = run.config["trainer.logger"]
    return {"trainer.logger": ["console", *(name for name in _OFFLINE_LOGGERS if name in asked)]}


def _engines(run: VerlRun) -> dict[str, object]:
    settings: dict[str, object] = {f"{ROLLOUT}.checkpoint_engine.backend": "naive"}
    if run.rollout_pool:
        transfer = {"backend": "cpu", "custom_backend_module": "rltrain.verl.cpu.transfer"}
        settings = {f"{ROLLOUT}.checkpoint_engine.{key}": value for key, value in transfer.items()}
    for role in run.roles:
        model, engine = MODELS[role], ENGINES[role]
        settings |= {f"{role}.strategy": "fsdp2", f"{engine}.model_dtype": "fp32"}
        settings |= {f"{engine}.{kind}": False for kind in ("param_offload", "optimizer_offload", "offload_policy")}
        settings |= {f"{model}.{key}": False for key in ("use_liger", "use_fused_kernels", "enable_activation_offload")}
        settings[f"{model}.override_config.attn_implementation"] = "sdpa"
    return settings


def _sizes(run: VerlRun) -> dict[str, object]:
    config, nodes = run.config, _training_nodes(run)
    prompts = nodes * (2 if (datasets.training_rows(run) or 2 * nodes) >= 2 * nodes else 1)
    response, steps = min(config["data.max_response_length"], _MAX_RESPONSE), _steps(run)
    settings = {
        "data.train_batch_size": prompts,
        "data.gen_batch_size": config["data.gen_batch_size"] and prompts,
        "data.train_max_samples": min(rows for rows in (config["data.train_max_samples"], 256) if rows > 0),
        "data.max_response_length": response,
        f"{ROLLOUT}.response_length": response,
        f"{ROLLOUT}.n": min(config[f"{ROLLOUT}.n"], 2),
        "trainer.total_training_steps": steps,
        "trainer.total_epochs": max(config["trainer.total_epochs"], steps),
        "trainer.test_freq": min(config["trainer.test_freq"], steps),
        **{f"{role}.ppo_mini_batch_size": prompts for role in run.trained},
    }
    if run.is_fully_async:
        del settings["data.train_batch_size"], settings["data.gen_batch_size"]
        settings |= {f"async_training.{key}": 1 for key in ("require_batches", "trigger_parameter_sync_step")}
        settings["rollout.total_rollout_steps"] = steps * prompts
    if config["trainer.resume_mode"] == "resume_path":
        settings["trainer.resume_mode"] = "disable"
    for stem in (f"{ACTOR}.ppo", f"{ROLLOUT}.log_prob", f"{REF}.log_prob"):
        if config[key := f"{stem}_micro_batch_size_per_gpu"]:
            settings[key] = 1
    return settings


def _models(run: VerlRun, nodes: Nodes) -> Iterator[Finding]:
    found = {role: model for role in run.trained if (model := run.model(role))}
    if absent := [f"{MODELS[role]}.path" for role in run.trained if role not in found]:
        message = f"{absent[0]}={run.config[absent[0]]} has no config.json here, and none could be downloaded."
        yield problem(message, stand_in.WHAT_IT_NEEDS, "missing-file")
        return
    sizes = [model.parameters or 0 for model in found.values()]
    surely_forks = fork_server.VARIABLE in os.environ and _is_a_recipe(run)  # a script's exports may rule it out
    processes = _BYTES_PER_FORKING_NODE if surely_forks else _BYTES_PER_NODE
    on_each_node = processes + _BYTES_PER_COPIED_PARAMETER * sizes[0]
    # This assumes that all the nodes are on this machine, as they usually are.
    needed = len(nodes.all) * on_each_node + _BYTES_PER_TRAINED_PARAMETER * sum(sizes)
    is_too_large = max(sizes) > _MAX_PARAMETERS or (needed > memory_limit() and max(sizes) > 10_000_000)
    made: dict[str, Path] = {}
    for role, model in found.items():
        if is_too_large or not model.has_weights:
            made[model.name] = made.get(model.name) or _on_every_node(run, nodes, MODELS[role])
            yield from stand_in.use(run, MODELS[role], model, made[model.name])


def _on_every_node(run: VerlRun, nodes: Nodes, section: str) -> Path:
    """Make the tiny model on this node, and copy it to the same path on the others."""
    folder = Path(tempfile.mkdtemp(prefix="rlboot-tiny-"))
    scratch.remove_later(nodes, folder, is_borrowed=run.cluster.is_borrowed)
    stand_in.make(run, section, folder)
    files, others = [path for path in folder.rglob("*") if path.is_file()], [n for n in nodes.all if n != nodes.here]
    nodes.copy_files(
        FileTransfer(nodes.here, path, path.stat().st_size, node, path) for node in others for path in files
    )
    return folder

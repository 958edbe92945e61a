"""The rollout engine: which it is, how it divides the GPUs, and the context that it asks for."""

from collections.abc import Iterator
from importlib.util import find_spec

from rlboot.specs.findings import Finding, nearest, problem
from rltrain.verl.backends.base import CAUSE
from rltrain.verl.config_keys import ACTOR, MODEL, ROLLOUT
from rltrain.verl.run import VerlRun

_PACKAGES = {"vllm": "vllm", "sglang": "sglang", "trtllm": "tensorrt_llm"}
_NAME, _LENGTH = f"{ROLLOUT}.name", f"{ROLLOUT}.max_model_len"
_TENSOR, _DATA, _PIPELINE = (f"{ROLLOUT}.{kind}_parallel_size" for kind in ("tensor_model", "data", "pipeline_model"))


def _engine(run: VerlRun) -> Iterator[Finding]:
    config, env, name = run.config, run.cluster.env, run.config[_NAME]
    fix = f"Set {_NAME}={env.get('RLBOOT_ENGINE') or 'vllm'}, which is this image's engine."
    if name is None:
        yield problem(f"{_NAME} is not set, and no longer has a default.", fix, "unknown-config-key")
    elif name in _PACKAGES and not find_spec(_PACKAGES[name]):
        is_elsewhere = config["ray_kwargs.ray_init.runtime_env.py_executable"]
        message = f"{_NAME}={name}, which this image does not have."
        yield problem(
            message, f"{fix} `rlbake targets` lists the others.", "missing-module", is_certain=not is_elsewhere
        )
    elif name not in _PACKAGES and not (name == "cpu" and run.cluster.is_rehearsal):
        may_be_a_plug_in = env.get("VERL_USE_EXTERNAL_MODULES") or config[f"{MODEL}.external_lib"]
        yield problem(f"{_NAME}={name} is not one of {', '.join(_PACKAGES)}.", fix, is_certain=not may_be_a_plug_in)
    if config[f"{ROLLOUT}.mode"] == "sync":
        yield problem(f"verl has dropped {ROLLOUT}.mode=sync.", "Remove it.", "unknown-config-key")


def _replicas(run: VerlRun) -> Iterator[Finding]:
    config, name = run.config, run.config[_NAME]
    tensor, data = config.count(_TENSOR), config.count(_DATA)
    if config.count(_PIPELINE) > 1 and name in _PACKAGES:
        yield problem(f"{_PIPELINE}={config[_PIPELINE]}, which verl has not implemented.", "Set it to 1.", CAUSE)
    experts = config[key := f"{ROLLOUT}.expert_parallel_size"] or 1
    if name != "trtllm" and experts not in (1, tensor * data):
        message = f"{key}={experts} is not {_TENSOR} x {_DATA}."
        yield problem(message, f"Set it to 1 or {tensor * data}.", CAUSE)
    is_separate = run.rollout_pool
    if is_separate or config[f"{ROLLOUT}.disaggregation.enabled"]:
        return  # its replicas have GPUs of their own
    if error := _error_for(run, tensor):
        given = f"{_TENSOR}={tensor}" + ("" if config.is_set(_TENSOR) else ", verl's default,")
        fix = nearest(_TENSOR, tensor, lambda other: not _error_for(run, other), run.world)
        fix = fix or f"Set {_DATA} to 1."
        yield problem(f"{given} {error[0]}.", fix, CAUSE, is_certain=error[1])


def _error_for(run: VerlRun, tensor: int) -> tuple[str, bool] | None:
    """What is wrong with that many GPUs for a copy of the model, and whether it is sure to fail."""
    data, node, model = run.config[_DATA], run.gpus_per_node, run.model(ACTOR)
    replica = tensor * data * run.config[_PIPELINE]
    makes = f"with {_DATA}={data} makes replicas of {replica}, which" if replica != tensor else ""
    if run.world % replica:
        return f"{makes} does not divide {run.gpus_text}".strip(), True
    if replica > node and replica % node:
        return f"{makes} is not a multiple of a node's {node} GPUs".strip(), True
    if model and model.heads and model.heads % tensor and run.config[_NAME] in _PACKAGES:
        return f"does not divide the {model.heads} attention heads of {model.name}", True
    if data > 1 and min(node, replica) % tensor:
        return f"does not divide a node's {node} GPUs, as it must with {_DATA}={data}", run.config[_NAME] == "vllm"
    if replica < node and node % replica:
        return f"{makes} does not divide a node's {node} GPUs, so a replica would span two nodes".strip(), False
    return None


def _context(run: VerlRun) -> Iterator[Finding]:
    config, model = run.config, run.model(ACTOR)
    longest, asked = model.context if model else None, config[_LENGTH]
    needed = config.count("data.max_prompt_length") + config.count("data.max_response_length")
    if model and longest and asked and asked > longest and config[_NAME] in ("vllm", "sglang"):
        message = f"{_LENGTH}={asked} is more than the {longest} positions of {model.name}."
        yield problem(message, f"Set it to {longest} or less. Prompt and response take {needed}.")
    key = f"{ROLLOUT}.max_num_batched_tokens"
    if config[_NAME] == "vllm" and not config[f"{ROLLOUT}.enable_chunked_prefill"]:
        length = asked or longest
        if length is None or config.count(key) < length:
            origin = f"{_LENGTH}={asked}" if asked else f"the model's context{f' of {longest}' if longest else ''}"
            message = f"Without chunked prefill, {key}={config[key]} must be at least {origin}."
            fix = (
                f"Set it to {length or 'that'} or more, lower {_LENGTH}, or set {ROLLOUT}.enable_chunked_prefill=True."
            )
            yield problem(message, fix, CAUSE, is_certain=length is not None)


RULES = (_engine, _replicas, _context)

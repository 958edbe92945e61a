"""Whether the engine and the trainer fit in GPU memory."""

import math
from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, warning
from rlboot.util.wording import gigabytes
from rltrain.verl import memory
from rltrain.verl.config_keys import ACTOR, ROLLOUT
from rltrain.verl.memory import SHARE, TENSOR, Engine
from rltrain.verl.run import VerlRun

_ENGINES_OWN = 1.5e9  # what vLLM keeps beside the weights and the cache, at most
_LARGEST_SHARE = 0.8


def _engine(run: VerlRun) -> Iterator[Finding]:
    model = run.model(ACTOR)
    if not (model and model.parameters):
        if run.cluster.gpu_memory:
            yield Finding(NOT_CHECKED, "GPU memory, since the model's sizes could not be read from its config.json.")
        return
    engine = memory.engine(run, tensor := run.config.count(TENSOR))
    if not engine or engine.spare >= _ENGINES_OWN:
        return
    cache = f" and {gigabytes(engine.one_sequence)} for one sequence" if engine.one_sequence >= 1e8 else ""
    message = (
        f"On each GPU, the rollout engine needs {gigabytes(engine.weights)} for weights{cache}, and about 1 GB more."
        f" {SHARE}={run.config[SHARE]} gives it {gigabytes(engine.share)}."
    )
    is_certain = engine.spare < 0 and model.is_well_known
    yield problem(message, _ways_to_fit(run, engine, tensor), "kv-cache-too-small", is_certain=is_certain)


def _ways_to_fit(run: VerlRun, engine: Engine, tensor: int) -> str:
    config, ways = run.config, []
    longest = config["data.max_prompt_length"] + config[f"{ROLLOUT}.response_length"]
    model = run.model(ACTOR)
    tokens = config[key := f"{ROLLOUT}.max_model_len"] or (model and model.context) or longest
    if engine.share - engine.weights - engine.one_sequence * longest / tokens >= _ENGINES_OWN:
        ways.append(f"{key}={longest}")
    larger = {size: memory.engine(run, size) for size in memory.tensor_sizes(run) if size > tensor}
    ways += [f"{TENSOR}={size}" for size, each in larger.items() if each and each.spare >= _ENGINES_OWN][:1]
    share = math.ceil(20 * (engine.share - engine.spare + _ENGINES_OWN) / run.cluster.gpu_bytes) / 20
    ways += [f"{SHARE}={share}"] * (share <= _LARGEST_SHARE)
    return f"Set {', or '.join(ways)}." if ways else f"Use larger GPUs, or more of them with a larger {TENSOR}."


def _trainer(run: VerlRun) -> Iterator[Finding]:
    if not (training := memory.while_training(run)) or not (size := run.cluster.gpu_bytes):
        return
    where = f"on each of {run.world} GPUs, which have {gigabytes(size)} of memory"
    if training > size:
        fix = "Use more GPUs, or LoRA, or FSDP2 with fsdp_config.offload_policy=True."
        yield warning(f"Weights, gradients and optimiser state take about {gigabytes(training)} {where}.", fix)
    elif memory.is_crowded(run):
        resident, share = memory.while_generating(run), run.config[SHARE] * size
        yield warning(
            f"While the engine has its {gigabytes(share)}, the trainer keeps about {gigabytes(resident)} {where}.",
            f"Set fsdp_config.optimizer_offload=True and param_offload=True, or lower {SHARE}.",
        )


RULES = (_engine, _trainer)

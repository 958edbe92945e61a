"""Whether the engine and the trainer fit in GPU memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rlboot.specs import fitting
from rlboot.specs.findings import ESTIMATE, NOT_CHECKED, Finding
from rlboot.specs.fitting import Changes
from rltrain.verl import backends, memory
from rltrain.verl.config_keys import ACTOR
from rltrain.verl.memory import BUDGETS, CONTEXT, MICRO, SCORING_BUDGET, SCORING_MICRO, SHARE, TENSOR
from rltrain.verl.run import MODELS, VerlRun


def _memory(run: VerlRun) -> Iterator[Finding]:
    if not run.cluster.gpu_bytes:
        return
    run.config.count(TENSOR)
    for role in (role for role in run.trained if not ((model := run.model(role)) and model.parameters)):
        yield fitting.unreadable(str(run.config[f"{MODELS[role]}.path"]))
    if not (backend := backends.of(run)).has_known_memory:
        yield Finding(NOT_CHECKED, f"The trainer's GPU memory, with {backend} and these settings.")
    if (model := run.model(ACTOR)) and model.parameters and not memory.usage(run, {}).engine:
        yield Finding(NOT_CHECKED, "The rollout engine's GPU memory, which its own options or quantization change.")
    for finding in fitting.findings(partial(memory.usage, run), _remedies(run)):
        yield replace(finding, fix=backend.memory_caveat) if finding.kind == ESTIMATE else finding


def _remedies(run: VerlRun) -> Iterator[Changes]:
    config, longest = run.config, memory.longest_sequence(run)
    splits: list[Changes] = [{TENSOR: size} for size in memory.tensor_sizes(run) if size > config[TENSOR]]
    shares = sorted(fitting.SHARES, key=lambda share: abs(share - float(config[SHARE])))
    engines = [{CONTEXT: longest}, *splits, *({SHARE: share} for share in shares)]
    engines += [{**each, CONTEXT: longest} for each in engines[1:] if not config[CONTEXT]]
    yield from engines
    if not (backend := backends.of(run)).has_known_memory:
        return
    yield from (offloads := backend.offloads())
    yield from ({**engine, **offloads[1]} for engine in engines)
    yield from backend.wider_splits()
    for key in (*(BUDGETS[role] for role in run.trained), SCORING_BUDGET):
        yield from ({key: size} for part in (2, 4, 8) if (size := (config[key] or 0) // part) >= longest)
    for key in (MICRO, SCORING_MICRO):
        yield from ({key: size} for size in range((config[key] or 0) // 2, 0, -1) if config[key] % size == 0)
    yield from backend.economies()
    yield from ({"trainer.nnodes": run.nodes * times} for times in (2, 4, 8))


RULES = (_memory,)

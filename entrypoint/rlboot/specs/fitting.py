"""From the use of GPU memory to findings: a table, what does not fit, and the settings with which it would."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from rlboot.specs.findings import ESTIMATE, NOT_CHECKED, Finding, problem, refusal
from rlboot.specs.memory import CUDAS_OWN, Engine, Phase, Usage
from rlboot.specs.model import Model
from rlboot.util.wording import gigabytes

Changes = Mapping[str, object]  # settings, by the names that a user would write
SHARES = (0.5, 0.6, 0.7, 0.8, 0.4, 0.3)  # of a GPU, for an engine beside a trainer, in the order to try
HEADROOM = 0.7  # a recipe counts on this much of the room that is left for activations and logits

_UNSEEN = 0.5e9  # what an engine may keep beyond its estimate, such as CUDA graphs
_ENGINE, _GENERATING, _TRAINING = "engine", "generating", "training"


def unreadable(model: str) -> Finding:
    return Finding(NOT_CHECKED, f"GPU memory, since the sizes of {model} could not be read from its config.json.")


def findings(estimate: Callable[[Changes], Usage], remedies: Iterable[Changes]) -> Iterator[Finding]:
    """Of the remedies that change the same settings, the mildest must come first."""
    if not (usage := estimate({})).phases:
        return
    yield Finding(ESTIMATE, table(usage))
    found = shortfalls(usage)
    tried = [(changes, shortfalls(estimate(changes)).keys()) for changes in remedies] if found else []
    for name, shortfall in found.items():
        ways: dict[tuple[str, ...], str] = {}
        for changes in (changes for changes, left in tried if left <= found.keys() - {name}):
            ways.setdefault(tuple(changes), " ".join(f"{key}={value}" for key, value in changes.items()))
        mildest = [way for keys, way in ways.items() if not any(set(other) < set(keys) for other in ways)]
        fixes = [f"Set {', or '.join(mildest)}."] * bool(ways)
        lacks_a_split = name == _ENGINE and not any("tensor" in way or "GPUS" in way for way in mildest)
        yield replace(shortfall, fix=" ".join([shortfall.fix] * (lacks_a_split or not ways) + fixes))


def shortfalls(usage: Usage) -> dict[str, Finding]:
    """A problem only where a lower bound does not fit, and otherwise a warning."""
    found = {_ENGINE: _of_the_engine(usage.engine) if usage.engine else None}
    for phase in sorted(usage.phases, key=lambda phase: (phase.least > usage.gpu, phase.total)):  # the worst is last
        if phase.total + CUDAS_OWN > usage.gpu and (phase.state or phase.activations):
            found[_GENERATING if phase.name == "generate" else _TRAINING] = _of_a_phase(phase, usage)
    return {name: finding for name, finding in found.items() if finding}


def engine_sizes(model: Model, gpus: int) -> list[tuple[int, float]]:
    """Tensor parallelism and share, for an engine beside a trainer on a node of that many GPUs. The best is first."""
    return [(tensor, share) for share in SHARES for tensor in model.tensor_sizes(gpus)]


def strain(usage: Usage) -> tuple[int, float]:
    """0 if all fits with room to spare, 1 if it just fits, 2 if it may not, and 3 if it cannot. Then the bytes over."""
    if not (found := list(shortfalls(usage).values())):
        return int(not (usage.fits(HEADROOM) and (not usage.engine or usage.engine.is_roomy))), 0
    overs = [phase.total + CUDAS_OWN - usage.gpu for phase in usage.phases]
    overs += [usage.engine.one_sequence + _UNSEEN - usage.engine.cache] if usage.engine else []
    return 3 if refusal(found) else 2, sum(over for over in overs if over > 0)


def table(usage: Usage) -> str:
    rows = {"phase": [*usage.phases[0].parts, "total"]}
    for phase in usage.phases:
        cells = (f"{size / 1e9:.1f}" if size else "-" for size in (*phase.parts.values(), phase.total))
        rows[phase.name] = [cell.rjust(len(title)) for cell, title in zip(cells, rows["phase"], strict=True)]
    lines = (f"  {name:<15}{'  '.join(row)}" for name, row in rows.items())
    return "\n".join([f"GPU memory in GB, of {gigabytes(usage.gpu)} on each GPU", *lines])


def _of_the_engine(engine: Engine) -> Finding | None:
    if engine.cache >= engine.one_sequence + _UNSEEN:
        return None
    cache = f", {gigabytes(engine.one_sequence)} for one sequence" if engine.one_sequence >= 5e7 else ""
    return problem(
        f"With tensor parallelism of {engine.tensor}, the rollout engine needs {gigabytes(engine.weights)} on each GPU"
        f" for weights{cache} and about {gigabytes(engine.activations + _UNSEEN)} more."
        f" Its share of the GPU is {gigabytes(engine.allowance)}.",
        "More GPUs would allow more tensor parallelism.",
        "kv-cache-too-small",
        is_certain=engine.weights + engine.one_sequence > engine.allowance and engine.model.is_well_known,
    )


def _of_a_phase(phase: Phase, usage: Usage) -> Finding:
    models = [each.model for each in (usage.engine, *usage.trainings.values()) if each]
    is_certain = phase.least > usage.gpu and all(model.is_well_known for model in models)
    need = f"at least {gigabytes(phase.least)}" if is_certain else f"about {gigabytes(phase.total + CUDAS_OWN)}"
    message = f"The phase `{phase.name}` needs {need} on each GPU, which has {gigabytes(usage.gpu)} of memory."
    return problem(message, "Use more GPUs, larger ones, or a smaller model.", "gpu-oom", is_certain=is_certain)

"""Fit a recipe to its model and GPUs. It names, in a variable, the settings that its user has left alone."""

from collections.abc import Callable, Iterator, Sequence

from rlboot.specs.findings import DEFAULT, Finding
from rlboot.specs.fitting import HEADROOM, SHARES, Changes
from rlboot.specs.memory import Usage
from rlboot.specs.script import RECIPE_SIZES
from rltrain.verl import backends, memory
from rltrain.verl.backends.fsdp import ENGINES
from rltrain.verl.checkpoints import owner, resume
from rltrain.verl.config_keys import ACTOR, BATCH, MINI_BATCH, MODEL, REF
from rltrain.verl.memory import BUDGETS, SCORING_BUDGET, SHARE, TENSOR
from rltrain.verl.run import VerlRun

# In a copy of a recipe, any other value is its user's.
_AS_SHIPPED = {TENSOR: "1", SHARE: "0.5", **dict.fromkeys(BUDGETS.values(), "8192")}
_USUAL_BUDGET = 8192
_TOKEN_BUDGETS = (32768, 24576, 16384, 12288, 8192, 4096, 2048)
_LARGEST_SPARE_SHARE = 0.7  # an engine gets more only if it needs it


def fit(run: VerlRun) -> Iterator[Finding]:
    if RECIPE_SIZES not in run.cluster.env or run.cluster.is_rehearsal:
        return
    saved = resume.shard_groups(run)
    groups = {f"{ENGINES[role]}.fsdp_size": size for role, size in saved.items() if size < run.world}
    yield from _choose(run, [groups], "as in the checkpoint")
    if run.cluster.gpu_bytes and (model := run.model(ACTOR)) and model.parameters:
        yield from _engine(run)
        if backends.of(run).has_known_memory:
            yield from _trainer(run, may_regroup=not saved and bool(memory.usage(run, {}).engine))


def keep_the_batch(run: VerlRun) -> Iterator[Finding]:
    """A recipe rounds its batch up to the GPUs. On another number of them, the checkpoint's may do as well."""
    left, nodes = run.cluster.env.get(RECIPE_SIZES, "").split(), run.cluster.nodes
    is_left = BATCH in left and MINI_BATCH in left and run.config["trainer.resume_mode"] == "auto"
    if not (is_left and nodes and run.checkpoints and (theirs := owner.find(nodes, run.checkpoints))):
        return
    only_rounding_differs = abs(theirs.mini_batch - run.config[MINI_BATCH]) < max(theirs.world, run.world)
    if theirs.mini_batch and only_rounding_differs and theirs.mini_batch % run.world == 0:
        for key, value in {BATCH: theirs.batch, MINI_BATCH: theirs.mini_batch}.items():
            if run.config[key] != value:
                yield Finding(DEFAULT, f"{run.config.put(key, value)}, as in the checkpoint")


def _engine(run: VerlRun) -> Iterator[Finding]:
    sizes = memory.tensor_sizes(run) or [run.config[TENSOR]]
    options: list[Changes] = [
        {TENSOR: size, SHARE: share} for share in sorted(SHARES) if share >= 0.5 for size in sizes
    ]
    if memory.usage(run, {}).engine:
        yield from _choose(run, options, "so that the engine has room for its cache", _is_roomy)


def _trainer(run: VerlRun, *, may_regroup: bool) -> Iterator[Finding]:
    def fits(usage: Usage) -> bool:
        return usage.fits(HEADROOM)

    backend = backends.of(run)
    longest = -(-memory.longest_sequence(run) // (backend.sequence_size(ACTOR) or 1))
    most = _TOKEN_BUDGETS[0] if run.config[f"{MODEL}.use_remove_padding"] else _USUAL_BUDGET  # padding comes on top
    budgets = [size for size in _TOKEN_BUDGETS if longest <= size <= most] or [longest]
    updates = [BUDGETS[role] for role in run.trained]
    scorings = [SCORING_BUDGET, *[f"{REF}.log_prob_max_token_len_per_gpu"] * (REF in run.roles)]
    scorings *= bool(_allowed(run, {BUDGETS[ACTOR]: 0}))  # they follow the actor's, if the user has set that
    least = _allowed(run, dict.fromkeys(updates + scorings, budgets[-1]))
    usual = _allowed(run, dict.fromkeys(updates + scorings, max(budgets[-1], _USUAL_BUDGET)))

    by_node = backend.within_a_node()
    if may_regroup and min(run.nodes, run.gpus_per_node) > 1 and _allowed(run, by_node) == by_node:
        yield from _choose(run, [by_node, {}], "so that weights are gathered within a node", fits, usual)
    offloads = [{}, *backend.offloads()]
    yield from _choose(run, offloads, "so that the trainer fits beside the engine", Usage.fits, least)
    larger = [
        share for share in sorted(SHARES, reverse=True) if float(run.config[SHARE]) <= share <= _LARGEST_SPARE_SHARE
    ]
    shares: list[Changes] = [*({SHARE: share} for share in larger), {}]
    yield from _choose(run, shares, "since the trainer leaves that much", _leaves_room, least)
    if run.config[f"{ACTOR}.use_dynamic_bsz"]:
        for keys, others in ((updates, least), (scorings, {})):
            options = [dict.fromkeys(keys, size) for size in budgets]
            yield from _choose(run, options, "to suit the GPU's memory", fits, others)


def _is_roomy(usage: Usage) -> bool:
    return not usage.engine or usage.engine.is_roomy


def _leaves_room(usage: Usage) -> bool:
    """For the trainer's own buffers, which it may not have freed when the engine wakes."""
    return usage.engine is not None and usage.sleeps and usage.phases[0].total <= 0.85 * usage.gpu


def _choose(
    run: VerlRun,
    options: Sequence[Changes],
    reason: str,
    is_good: Callable[[Usage], bool] | None = None,
    assuming: Changes | None = None,
) -> Iterator[Finding]:
    """Apply the first option that is good, or else the last."""
    allowed = [_allowed(run, option) for option in options]
    good = (each for each in allowed if not is_good or is_good(memory.usage(run, {**(assuming or {}), **each})))
    for key, value in next(good, allowed[-1]).items():
        if run.config[key] != value:
            yield Finding(DEFAULT, f"{run.config.put(key, value)}, {reason}")


def _allowed(run: VerlRun, changes: Changes) -> dict[str, object]:
    """Without the settings that are the user's."""
    left = run.cluster.env[RECIPE_SIZES].split()
    own = {key for key in left if run.config.given(key) == _AS_SHIPPED.get(key)}
    return {key: value for key, value in changes.items() if key in own or not run.config.is_set(key)}

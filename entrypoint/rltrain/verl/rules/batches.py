"""How a step's samples divide into mini batches, among GPUs, and into micro batches."""

import math
from collections.abc import Iterator
from functools import partial

from rlboot.specs.findings import Finding, nearest, problem, warning
from rltrain.verl import backends
from rltrain.verl.backends.base import CAUSE
from rltrain.verl.config_keys import ACTOR, REF, ROLLOUT
from rltrain.verl.run import VerlRun

_TRAIN, _N = "data.train_batch_size", f"{ROLLOUT}.n"
_ACTORS_MINI, _ACTORS_MICRO = f"{ACTOR}.ppo_mini_batch_size", f"{ACTOR}.ppo_micro_batch_size_per_gpu"


def _train_batch(run: VerlRun) -> Iterator[Finding]:
    if run.is_fully_async:
        return  # it takes samples as they come, and has no train batch
    config = run.config
    prompts, n = config.count(_TRAIN), config.count(_N)
    if not config[f"{ACTOR}.use_dynamic_bsz"]:
        unit, named = backends.of(run).batch_unit()
        if prompts * n % unit:
            message = f"{_TRAIN}={prompts} x {_N}={n} is {prompts * n} samples, which is not a multiple of {named}."
            yield problem(message, nearest(_TRAIN, prompts, lambda other: other * n % unit == 0, prompts + unit), CAUSE)
    for role, key in _mini_batch_keys(run).items():
        if not config[f"{role}.use_dynamic_bsz"] and prompts < (mini := config.count(key)):
            fix = f"Set {key} to {prompts} or less, or {_TRAIN} to {mini} or more."
            yield problem(f"{key}={mini} is larger than {_TRAIN}={prompts}.", fix, CAUSE)
        elif prompts % (mini := config.count(key)):
            outcome = "verl pads each step with dummy samples" if run.is_v1 else "this training loop may fail on it"
            fix = nearest(_TRAIN, prompts, partial(_fills, 1, mini), prompts + mini)
            yield warning(f"{_TRAIN}={prompts} is not a multiple of {key}={mini}, so {outcome}.", fix)


def _generation_batch(run: VerlRun) -> Iterator[Finding]:
    config, key = run.config, "data.gen_batch_size"
    is_overridden = config["algorithm.filter_groups.enable"] or config["trainer.v1.sampler.sync_refill_failed_groups"]
    if is_overridden or run.is_fully_async:
        return
    if config[key] and (prompts := config.count(_TRAIN)) % (size := config.count(key)):
        fix = nearest(key, size, partial(_divides, prompts), prompts)
        yield _step_problem(run, f"{key}={size} does not divide {_TRAIN}={prompts}.", fix)


def _micro_batch_keys(run: VerlRun) -> Iterator[Finding]:
    """verl's validator takes the old key alone, but its workers then fail without the new one."""
    config, is_static = run.config, not run.config[f"{ACTOR}.use_dynamic_bsz"]
    needed = {
        f"{ACTOR}.ppo": is_static,
        f"{ROLLOUT}.log_prob": is_static,
        f"{REF}.log_prob": run.needs_reference and (is_static or (REF in run.roles and not _is_dynamic(run, REF))),
        "critic.ppo": run.has_critic and not config["critic.use_dynamic_bsz"],
    }
    for old in (f"{stem}_micro_batch_size" for stem, is_needed in needed.items() if is_needed):
        new = f"{old}_per_gpu"
        old_alone_works = old.startswith("critic") or (old.startswith(REF) and (run.has_lora or _is_dynamic(run, REF)))
        if config[old] is None and config[new] is None:
            fix = f"Set it, to 1 for a start, or split batches by tokens with {ACTOR}.use_dynamic_bsz=True."
            yield problem(f"{new} is not set.", fix, CAUSE)
        elif config[old] is not None and not (config[new] is None and old_alone_works):
            each = config[new] if config.is_set(new) and config[new] else max(1, config.count(old) // run.world)
            yield problem(
                f"{old} counts across all GPUs, and verl no longer takes it.", f"Write {new}={each} instead.", CAUSE
            )
    if _is_dynamic(run, ROLLOUT) == is_static:
        message = f"{ROLLOUT}.log_prob_use_dynamic_bsz differs from {ACTOR}.use_dynamic_bsz={not is_static}."
        yield problem(message, "Remove it, and it follows the actor's.", CAUSE)


def _mini_batches(run: VerlRun) -> Iterator[Finding]:
    config, n = run.config, run.config.count(_N)
    for role, key in _mini_batch_keys(run).items():
        if not (ranks := backends.of(run).data_parallel_size(role)):
            continue
        prompts = config.count(key)
        samples_text = f"{key}={prompts} x {_N}={n} is {prompts * n} samples"
        is_split = role == ACTOR and not config[f"{ACTOR}.use_dynamic_bsz"] and config[_ACTORS_MICRO] is not None
        micro = config.count(_ACTORS_MICRO) if is_split else 1  # the critic always splits by tokens
        if prompts * n % ranks:
            # Prefer a size that needs no change to the micro batch or the train batch.
            fix = nearest(key, prompts, partial(_fills, n, ranks * micro), config[_TRAIN])
            fix = fix or nearest(key, prompts, partial(_fills, n, ranks), prompts + ranks)
            yield _step_problem(run, f"{samples_text}, which do not divide among {ranks} data-parallel ranks.", fix)
        elif (share := prompts * n // ranks) % micro:
            message = (
                f"{samples_text}, or {share} for each of {ranks} ranks, which {_ACTORS_MICRO}={micro} does not divide."
            )
            yield _step_problem(run, message, nearest(_ACTORS_MICRO, micro, partial(_divides, share), share))
        elif is_split:
            yield from _interleaving(run, role, _ACTORS_MICRO, share)


def _log_prob_batches(run: VerlRun) -> Iterator[Finding]:
    config, n = run.config, run.config.count(_N)
    if run.is_fully_async or not (ranks := backends.of(run).data_parallel_size(ACTOR)):
        return
    minis = {role: config.count(f"{role}.ppo_mini_batch_size") * n for role in run.trained}
    if any(mini % ranks for mini in minis.values()):
        return  # the fix for that changes these sizes
    # verl pads a step's samples to fill its mini batches: while the critic warms up, only the critic's.
    units = {math.lcm(ranks, *minis.values())}
    if config["trainer.critic_warmup"] > 1:
        units.add(math.lcm(ranks, minis.get("critic", 1)))
    samples = math.gcd(*(-(-config.count(_TRAIN) * n // unit) * unit for unit in units))
    is_bypassed = config["algorithm.rollout_correction.bypass_mode"] and not (run.has_lora and run.needs_reference)
    for section, role in ((ROLLOUT, None if is_bypassed else ACTOR), (REF, REF)):
        key = f"{section}.log_prob_micro_batch_size_per_gpu"
        if role not in run.roles or _is_dynamic(run, section) or config[key] is None:
            continue
        if (own := backends.of(run).data_parallel_size(role)) and (share := samples // own) % (
            micro := config.count(key)
        ):
            message = f"{key}={micro} does not divide {share}: a step's {samples} samples, among {own} ranks."
            yield _step_problem(run, message, nearest(key, micro, partial(_divides, share), share))
        elif own:
            yield from _interleaving(run, role, key, share)


def _interleaving(run: VerlRun, role: str, key: str, share: int) -> Iterator[Finding]:
    micro, stages = run.config.count(key), backends.of(run).micro_batches_at_once(role)
    if share // micro % stages:
        message = (
            f"{key}={micro} makes {share // micro} micro batches of a rank's {share} samples,"
            f" and a virtual pipeline of {stages} stages needs a multiple of {stages}."
        )
        fix = nearest(key, micro, lambda size: share % (size * stages) == 0, share)
        yield _step_problem(run, message, fix or f"Raise {_ACTORS_MINI}.")


def _token_budgets(run: VerlRun) -> Iterator[Finding]:
    config, is_dynamic = run.config, run.config[f"{ACTOR}.use_dynamic_bsz"]
    prompt, response = config.count("data.max_prompt_length"), config.count(f"{ROLLOUT}.response_length")
    budgets = (
        (ACTOR, f"{ACTOR}.ppo_max_token_len_per_gpu", is_dynamic),
        (ACTOR, f"{ROLLOUT}.log_prob_max_token_len_per_gpu", is_dynamic),
        (REF, f"{REF}.log_prob_max_token_len_per_gpu", _is_dynamic(run, REF)),
        ("critic", "critic.ppo_infer_max_token_len_per_gpu", True),
    )
    for role, key, applies in budgets:
        follows_the_actor = "log_prob" in key and not config.is_set(key) and is_dynamic
        if applies and role in run.roles and config[key] and not follows_the_actor:
            size = backends.of(run).sequence_size(role)
            if size and (tokens := config.count(key) * size) < prompt + response:
                message = f"{key}={config[key]} holds {tokens} tokens, and a sequence may have {prompt} + {response}."
                always = (
                    bool(config[f"{ROLLOUT}.ignore_eos"])
                    and tokens <= response
                    and not config[f"{ROLLOUT}.max_model_len"]
                )
                yield _step_problem(
                    run, message, f"Set it to {-(-(prompt + response) // size)} or more.", is_certain=always
                )


def _mini_batch_keys(run: VerlRun) -> dict[str, str]:
    """The critic's follows the actor's unless it is set."""
    own = "critic.ppo_mini_batch_size"
    return {
        role: own if role == "critic" and run.config[own] != run.config[_ACTORS_MINI] else _ACTORS_MINI
        for role in run.trained
    }


def _is_dynamic(run: VerlRun, section: str) -> bool:
    return bool(run.config[f"{section}.log_prob_use_dynamic_bsz"])


def _divides(total: int, part: int) -> bool:
    return total % part == 0


def _fills(n: int, unit: int, prompts: int) -> bool:
    return prompts * n % unit == 0


def _step_problem(run: VerlRun, message: str, fix: str, *, is_certain: bool = True) -> Finding:
    return problem(message, fix, CAUSE, is_certain=is_certain and run.is_default_trainer and run.trains)


RULES = (_train_batch, _generation_batch, _micro_batch_keys, _mini_batches, _log_prob_batches, _token_budgets)

"""How a step's samples divide into mini batches, among GPUs, and into micro batches."""

import math
from collections.abc import Iterator
from functools import partial

from rlboot.specs.findings import Finding, nearest, problem
from rltrain.verl.job import Job
from rltrain.verl.rules.parallel import CAUSE, megatron_replica
from rltrain.verl.spelling import ACTOR, REF, ROLLOUT

_TRAIN, _N = "data.train_batch_size", f"{ROLLOUT}.n"
_ACTORS_MINI, _ACTORS_MICRO = f"{ACTOR}.ppo_mini_batch_size", f"{ACTOR}.ppo_micro_batch_size_per_gpu"


def _train_batch(job: Job) -> Iterator[Finding]:
    config = job.config
    prompts, n = config.count(_TRAIN), config.count(_N)
    if not config[f"{ACTOR}.use_dynamic_bsz"]:
        unit, named = job.world, f"{job.gpus_in_words}"
        if config[f"{ACTOR}.strategy"] == "megatron" and job.world % megatron_replica(job) == 0:
            unit = job.world // megatron_replica(job) * config.count(_ACTORS_MICRO)
            named = f"{unit}, Megatron's replicas x {_ACTORS_MICRO}"
        if prompts * n % unit:
            message = f"{_TRAIN}={prompts} x {_N}={n} is {prompts * n} samples, which is no multiple of {named}."
            yield problem(message, nearest(_TRAIN, prompts, lambda other: other * n % unit == 0, prompts + unit), CAUSE)
    for role, key in _mini_batch_keys(job).items():
        if not config[f"{role}.use_dynamic_bsz"] and prompts < (mini := config.count(key)):
            fix = f"Set {key} to {prompts} or less, or {_TRAIN} to {mini} or more."
            yield problem(f"{key}={mini} is larger than {_TRAIN}={prompts}.", fix, CAUSE)


def _generation_batch(job: Job) -> Iterator[Finding]:
    config, key = job.config, "data.gen_batch_size"
    is_overridden = config["algorithm.filter_groups.enable"] or config["trainer.v1.sampler.sync_refill_failed_groups"]
    if config[key] and not is_overridden and (prompts := config.count(_TRAIN)) % (size := config.count(key)):
        fix = nearest(key, size, partial(_divides, prompts), prompts)
        yield _in_a_step(job, f"{key}={size} does not divide {_TRAIN}={prompts}.", fix)


def _micro_batch_keys(job: Job) -> Iterator[Finding]:
    """verl's validator takes the old key alone, but its workers then fail on the lack of the new one."""
    config, is_static = job.config, not job.config[f"{ACTOR}.use_dynamic_bsz"]
    needed = {
        f"{ACTOR}.ppo": is_static,
        f"{ROLLOUT}.log_prob": is_static,
        f"{REF}.log_prob": job.needs_reference and (is_static or (REF in job.roles and not _is_dynamic(job, REF))),
        "critic.ppo": job.has_critic and not config["critic.use_dynamic_bsz"],
    }
    for old in (f"{stem}_micro_batch_size" for stem, is_needed in needed.items() if is_needed):
        new = f"{old}_per_gpu"
        old_alone_works = old.startswith("critic") or (old.startswith(REF) and (job.has_lora or _is_dynamic(job, REF)))
        if config[old] is None and config[new] is None:
            fix = f"Set it, to 1 for a start, or cut batches by tokens with {ACTOR}.use_dynamic_bsz=True."
            yield problem(f"{new} is not set.", fix, CAUSE)
        elif config[old] is not None and not (config[new] is None and old_alone_works):
            each = config[new] if config.is_set(new) and config[new] else max(1, config.count(old) // job.world)
            yield problem(
                f"{old} counts across all GPUs, and verl no longer takes it.", f"Write {new}={each} instead.", CAUSE
            )
    if _is_dynamic(job, ROLLOUT) == is_static:
        message = f"{ROLLOUT}.log_prob_use_dynamic_bsz differs from {ACTOR}.use_dynamic_bsz={not is_static}."
        yield problem(message, "Remove it, and it follows the actor's.", CAUSE)


def _mini_batches(job: Job) -> Iterator[Finding]:
    config, n = job.config, job.config.count(_N)
    for role, key in _mini_batch_keys(job).items():
        if not (ranks := _ranks(job, role)):
            continue
        prompts = config.count(key)
        story = f"{key}={prompts} x {_N}={n} is {prompts * n} samples"
        is_cut = role == ACTOR and not config[f"{ACTOR}.use_dynamic_bsz"] and config[_ACTORS_MICRO] is not None
        micro = config.count(_ACTORS_MICRO) if is_cut else 1  # the critic always cuts by tokens
        if prompts * n % ranks:
            # Best is one that the micro batch and the train batch suit as they are.
            fix = nearest(key, prompts, partial(_fills, n, ranks * micro), config.count(_TRAIN))
            fix = fix or nearest(key, prompts, partial(_fills, n, ranks), prompts + ranks)
            yield _in_a_step(job, f"{story}, which do not divide among {ranks} data-parallel ranks.", fix)
        elif (share := prompts * n // ranks) % micro:
            message = f"{story}, or {share} for each of {ranks} ranks, which {_ACTORS_MICRO}={micro} does not divide."
            yield _in_a_step(job, message, nearest(_ACTORS_MICRO, micro, partial(_divides, share), share))


def _log_prob_batches(job: Job) -> Iterator[Finding]:
    config, n = job.config, job.config.count(_N)
    if not (ranks := _ranks(job, ACTOR)):
        return
    minis = {role: config.count(f"{role}.ppo_mini_batch_size") * n for role in job.trained}
    if any(mini % ranks for mini in minis.values()):
        return  # what mends that changes this
    # verl pads a step's samples to fill whole mini batches: while the critic warms up, only the critic's.
    units = {math.lcm(ranks, *minis.values())}
    if config["trainer.critic_warmup"] > 1:
        units.add(math.lcm(ranks, minis.get("critic", 1)))
    samples = math.gcd(*(-(-config.count(_TRAIN) * n // unit) * unit for unit in units))
    is_bypassed = config["algorithm.rollout_correction.bypass_mode"] and not (job.has_lora and job.needs_reference)
    for section, role in ((ROLLOUT, None if is_bypassed else ACTOR), (REF, REF)):
        key = f"{section}.log_prob_micro_batch_size_per_gpu"
        if role not in job.roles or _is_dynamic(job, section) or config[key] is None:
            continue
        if (own := _ranks(job, role)) and (share := samples // own) % (micro := config.count(key)):
            message = f"{key}={micro} does not divide {share}: a step's {samples} samples, among {own} ranks."
            yield _in_a_step(job, message, nearest(key, micro, partial(_divides, share), share))


def _token_budgets(job: Job) -> Iterator[Finding]:
    config, is_dynamic = job.config, job.config[f"{ACTOR}.use_dynamic_bsz"]
    prompt, response = config.count("data.max_prompt_length"), config.count(f"{ROLLOUT}.response_length")
    budgets = (
        (ACTOR, f"{ACTOR}.ppo_max_token_len_per_gpu", is_dynamic),
        (ACTOR, f"{ROLLOUT}.log_prob_max_token_len_per_gpu", is_dynamic),
        (REF, f"{REF}.log_prob_max_token_len_per_gpu", _is_dynamic(job, REF)),
        ("critic", "critic.ppo_infer_max_token_len_per_gpu", True),
    )
    for role, key, applies in budgets if job.is_fsdp else ():
        follows_the_actor = "log_prob" in key and not config.is_set(key) and is_dynamic
        if applies and role in job.roles and config[key] and not follows_the_actor:
            size = job.sequence_size(role)
            if (tokens := config.count(key) * size) < prompt + response:
                message = f"{key}={config[key]} holds {tokens} tokens, and a sequence may have {prompt} + {response}."
                always = (
                    bool(config[f"{ROLLOUT}.ignore_eos"])
                    and tokens <= response
                    and not config[f"{ROLLOUT}.max_model_len"]
                )
                yield _in_a_step(
                    job, message, f"Set it to {-(-(prompt + response) // size)} or more.", is_certain=always
                )


def _mini_batch_keys(job: Job) -> dict[str, str]:
    """The critic's follows the actor's unless it is set."""
    own = "critic.ppo_mini_batch_size"
    return {
        role: own if role == "critic" and job.config[own] != job.config[_ACTORS_MINI] else _ACTORS_MINI
        for role in job.trained
    }


def _ranks(job: Job, role: str) -> int | None:
    """How many share out the data, where that is known."""
    return job.world // size if job.is_fsdp and job.world % (size := job.sequence_size(role)) == 0 else None


def _is_dynamic(job: Job, section: str) -> bool:
    return bool(job.config[f"{section}.log_prob_use_dynamic_bsz"])


def _divides(whole: int, part: int) -> bool:
    return whole % part == 0


def _fills(n: int, unit: int, prompts: int) -> bool:
    return prompts * n % unit == 0


def _in_a_step(job: Job, message: str, fix: str, *, is_certain: bool = True) -> Finding:
    return problem(message, fix, CAUSE, is_certain=is_certain and job.is_default_trainer and job.trains)


RULES = (_train_batch, _generation_batch, _micro_batch_keys, _mini_batches, _log_prob_batches, _token_budgets)

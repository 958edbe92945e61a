"""Settings whose value verl looks up by name: in a registry, or in a chain of `if`."""

import difflib
import re
from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rlboot.util.wording import listing
from rltrain.verl import datasets, registries, user_code
from rltrain.verl.config_keys import ACTOR, ROLLOUT
from rltrain.verl.registries import Registry
from rltrain.verl.rules import files
from rltrain.verl.run import VerlRun

_AGENT, _PARSER = f"{ROLLOUT}.agent.default_agent_loop", f"{ROLLOUT}.multi_turn.format"


def _names(run: VerlRun) -> Iterator[Finding]:
    for key, registry in _looked_up(run).items():
        known, value = registry.names(run.verl), run.config[key]
        for name in value if isinstance(value, list) else [value]:
            # A + after a KL estimator changes only its gradient.
            plain = str(name).removesuffix("+" if registry is registries.KL_PENALTIES else "")
            if known and name is not None and plain not in known:
                yield from _unknown(run, key, str(name), registry)


def _looked_up(run: VerlRun) -> dict[str, Registry]:
    config, trains = run.config, run.trains
    distils, has_kl_reward = config["distillation.enabled"], config["algorithm.use_kl_in_reward"]
    has_own_agents = config[f"{ROLLOUT}.agent.agent_loop_manager_class"]
    settings = (
        ("algorithm.adv_estimator", registries.ADVANTAGES, trains),
        ("algorithm.kl_penalty", registries.KL_PENALTIES, trains and has_kl_reward),
        ("algorithm.kl_ctrl.type", registries.KL_CONTROLLERS, has_kl_reward),
        (f"{ACTOR}.policy_loss.loss_mode", registries.POLICY_LOSSES, trains and not distils),
        (f"{ACTOR}.kl_loss_type", registries.KL_PENALTIES, trains and not distils and config[f"{ACTOR}.use_kl_loss"]),
        (f"{ACTOR}.loss_agg_mode", registries.AGGREGATIONS, True),
        (f"{ACTOR}.strategy", registries.STRATEGIES, True),
        (
            "critic.loss_agg_mode",
            registries.AGGREGATIONS,
            trains and run.has_critic and config.is_set("critic.loss_agg_mode"),
        ),
        ("distillation.distillation_loss.loss_mode", registries.DISTILLATION_LOSSES, distils),
        ("reward.reward_manager.source", registries.REWARD_MANAGER_SOURCES, True),
        (
            "reward.reward_manager.name",
            registries.REWARD_MANAGERS,
            config["reward.reward_manager.source"] == "register",
        ),
        (_AGENT, registries.AGENT_LOOPS, not has_own_agents),
        (_PARSER, registries.TOOL_PARSERS, not has_own_agents and config[_AGENT] == "tool_agent"),
        (f"{ROLLOUT}.checkpoint_engine.backend", registries.CHECKPOINT_ENGINES, True),
        (
            "trainer.v1.trainer_mode",
            registries.TRAINERS,
            run.is_v1,
        ),
        ("trainer.logger", registries.LOGGERS, True),
        (
            "async_training.dynamic_schedule_policy",
            registries.SCHEDULES,
            config["async_training.use_dynamic_resource_scheduling"],
        ),
    )
    return {key: registry for key, registry, is_used in settings if is_used}


def _unknown(run: VerlRun, key: str, name: str, registry: Registry) -> Iterator[Finding]:
    known = registry.names(run.verl)
    doubts = [f"{supplier} may bring a plug-in that adds it." for supplier in [files.supplier(run)] if supplier]
    try:
        for path, text in user_code.sources(run):
            is_yaml = path.suffix != ".py"
            registers = re.search(registry.topic, text, re.IGNORECASE) and "regist" in text.lower()
            known |= registry.names_in(f"\n{text}") if registers or is_yaml else set()
            if registers or _quotes(text, name) or (is_yaml and name in text):
                doubts.append(f"{path} may add it.")
    except user_code.UnreadableError as error:
        doubts.append(f"It may come from {error}, which rlboot cannot read.")
    if name in known:
        return
    doubts += _in_a_fork(run, name, registry)
    if key in (_AGENT, _PARSER) and datasets.may_have_column(run, "agent_name"):
        doubts.append("verl ignores it if the data's agent_name column names another agent loop.")
    message = f"{key} has {name[:80]!r}, but verl has no {registry.noun} of that name."
    like = difflib.get_close_matches(name.lower(), known, 1)
    fix = (f"Did you mean {like[0]}? " if like else "") + f"It has {listing(sorted(known), 20)}."
    yield Finding(NOT_CHECKED, f"{message} {doubts[0]}", fix) if doubts else problem(message, fix)


def _in_a_fork(run: VerlRun, name: str, registry: Registry) -> Iterator[str]:
    """A fork may handle the name in a file of its own, or in a branch before the lookup."""
    for path in sorted(set(run.verl.folder.rglob("*.py")).difference(registry.paths(run.verl))):
        if _quotes(text := path.read_text(errors="replace"), name) and re.search(registry.topic, text, re.IGNORECASE):
            yield f"{path} may handle it."


def _quotes(text: str, name: str) -> bool:
    return f'"{name}"' in text or f"'{name}'" in text


RULES = (_names,)

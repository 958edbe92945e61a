"""The names that verl looks settings up in, read from its source."""

import re
from dataclasses import dataclass
from pathlib import Path

from rltrain.verl.source import Verl

_ALGORITHMS = "trainer/ppo/core_algos.py"
_STRINGS = r"""(\s*["'][^"'\n]*["']|[\[(][^\])]*[\])])"""  # one, or a list or tuple of them


@dataclass(frozen=True)
class Registry:
    noun: str
    files: str  # a glob in verl's folder
    entry: str  # a pattern, whose groups hold the names
    topic: str  # a pattern that any code which adds to it must match

    def paths(self, verl: Verl) -> list[Path]:
        return sorted(verl.folder.glob(self.files))

    def names(self, verl: Verl) -> set[str]:
        return {name for path in self.paths(verl) for name in self.names_in(path.read_text(errors="replace"))}

    def names_in(self, text: str) -> set[str]:
        entries = (group for match in re.finditer(self.entry, text) for group in match.groups() if group)
        return {name for entry in entries for name in re.findall(r"[\w.+-]+", entry)}


def _calls(function: str) -> str:
    return rf"{function}\({_STRINGS}"


def _comparisons(variable: str) -> str:
    return rf"if {variable} (?:==|in) {_STRINGS}"


ADVANTAGES = Registry(
    "advantage estimator", _ALGORITHMS, _calls("register_adv_est") + r'|\n    [A-Z_]+ = "(\w+)"', "adv_est"
)
POLICY_LOSSES = Registry("policy loss", _ALGORITHMS, _calls("register_policy_loss"), "policy_loss")
AGGREGATIONS = Registry("loss aggregation", _ALGORITHMS, _comparisons("loss_agg_mode"), "loss_agg")
# "full" has a branch, which only raises.
KL_PENALTIES = Registry("KL estimator", _ALGORITHMS, _comparisons('kl_penalty(?! == "full")'), "kl_penalty")
KL_CONTROLLERS = Registry("KL controller", _ALGORITHMS, _comparisons(r"kl_ctrl\.type"), "kl_ctrl")
DISTILLATION_LOSSES = Registry(
    "distillation loss", "trainer/distillation/losses.py", rf"Settings\(\s*names={_STRINGS}", "distillation_loss"
)
REWARD_MANAGERS = Registry(
    "reward manager",
    "experimental/reward_loop/reward_manager/*.py",
    _calls("@register(?:_manager)?"),
    r"reward_loop|RewardManagerBase",
)
REWARD_MANAGER_SOURCES = Registry(
    "source of reward managers",
    "trainer/ppo/reward.py",
    _comparisons(r"reward_manager_cfg\.source"),
    "reward_manager_cfg",
)
# The second form is an entry in the file that agent_loop_config_path names.
AGENT_LOOPS = Registry(
    "agent loop", "experimental/agent_loop/*.py", _calls("@register") + r"|\n[- ] name: *(\S+)", "agent_?loop"
)
TOOL_PARSERS = Registry("tool parser", "experimental/agent_loop/*.py", _calls(r"ToolParser\.register"), "ToolParser")
TRAINERS = Registry("trainer mode", "trainer/ppo/v1/*.py", _calls("@register_trainer"), "_trainer|TRAINER_REGISTRY")
STRATEGIES = Registry(
    "training engine", "workers/engine/*/*.py", rf"EngineRegistry\.register\([^)]*?backend={_STRINGS}", "EngineRegistry"
)
CHECKPOINT_ENGINES = Registry(
    "checkpoint engine", "checkpoint_engine/*.py", _calls(r"CheckpointEngineRegistry\.register"), "CheckpointEngine"
)
SCHEDULES = Registry(
    "scheduling policy",
    "experimental/fully_async_policy/dynamic_schedule/*_policy.py",
    _calls("@register_policy"),
    "dynamic_schedule",
)
LOGGERS = Registry(
    "logger", "utils/tracking.py", rf"supported_backend = {_STRINGS}|{_comparisons('backend')}", "supported_backend"
)

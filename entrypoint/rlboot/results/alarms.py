"""Signs in the metrics that a job is running, and billing, without learning."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rlboot.specs.events import Logging
from rlboot.specs.metrics import FLAT_GROUPS, Data, Logged, name_of, value_of
from rlboot.specs.report import Alarm

_STEPS_FOR_A_LOSS_SCALE = 10  # in fp16, overflows are how the scale is found
# verl's current trainer counts the batch's longest responses as clipped, however short they are.
_LEAST_LIKELY_LIMIT = 64
_COLLAPSED_NATS, _COLLAPSED_SHARE = 0.05, 0.05  # of the highest entropy so far


@dataclass(frozen=True)
class _Seen:
    data: Data
    trainer: Logging
    highest_entropy: float


def _has_a_bad_gradient(seen: _Seen) -> bool | None:
    norms = [value for name, value in seen.data.items() if name.endswith("grad_norm")]
    return None in norms if norms else None


def _has_no_signal(seen: _Seen) -> bool | None:
    data = seen.data
    if not name_of("reward", data) or any("distillation/" in name for name in data):  # that learns from its teacher
        return None
    if FLAT_GROUPS in data:
        return data[FLAT_GROUPS] == 1
    low, high = data.get("critic/score/min"), data.get("critic/score/max")
    advantages = [data.get(f"critic/advantages/{end}") for end in ("min", "max")]
    return (low is not None and low == high) or all(each is not None and abs(each) < 1e-6 for each in advantages)


def _is_mostly_truncated(seen: _Seen) -> bool | None:
    if (share := value_of("truncated", seen.data)) is None:
        return None
    longest, limit = seen.data.get("response_length/max"), seen.trainer.response_limit or _LEAST_LIKELY_LIMIT
    return share > 0.5 and (longest is None or longest >= limit)


def _has_collapsed(seen: _Seen) -> bool | None:
    if (entropy := value_of("entropy", seen.data)) is None or not name_of("reward", seen.data):  # SFT aims for that
        return None
    return entropy < min(_COLLAPSED_NATS, _COLLAPSED_SHARE * seen.highest_entropy)


@dataclass(frozen=True)
class Rule:
    id: str
    holds: Callable[[_Seen], bool | None]  # None for a step that does not say, as when TRL reuses a generation
    steps: int  # in a row
    finding: str
    advice: str
    applies_to_rehearsals: bool = True


RULES = (
    Rule(
        "nan-gradients",
        _has_a_bad_gradient,
        1,
        "The gradient was not finite",
        "Such a step teaches the model nothing, or ruins it. Look for a reward that returns NaN or infinity, lower the"
        " learning rate, and prefer bf16 to fp16.",
    ),
    Rule(
        "no-reward-signal",
        _has_no_signal,
        10,
        "All responses to each prompt got the same reward",
        "The model learns only from differences. Read some responses: the reward may not find their answers, or the"
        " task may be too hard or too easy.",
    ),
    Rule(
        "responses-truncated",
        _is_mostly_truncated,
        3,
        "Most responses were cut off at the length limit",
        "They lose their answers. Raise data.max_response_length, or TRL's max_completion_length. If they never end,"
        " check the chat template and the end-of-sequence token.",
        applies_to_rehearsals=False,
    ),
    Rule(
        "entropy-collapse",
        _has_collapsed,
        5,
        f"The entropy was under {_COLLAPSED_NATS} and under {_COLLAPSED_SHARE:.0%} of its peak",
        "The model has stopped exploring. Resume from an earlier checkpoint, with a lower learning rate, a higher upper"
        " clip ratio, or more KL or entropy in the loss.",
        applies_to_rehearsals=False,
    ),
)


class Alarms:
    """Each is raised once in a job."""

    def __init__(self, *, is_rehearsal: bool) -> None:
        self.raised: dict[str, Alarm] = {}
        self._rules = [rule for rule in RULES if rule.applies_to_rehearsals or not is_rehearsal]
        self._streaks = Counter[str]()
        self._highest_entropy, self._last_step = 0.0, 0

    def raised_by(self, logged: Logged, trainer: Logging) -> Iterator[Alarm]:
        if logged.step <= self._last_step:  # another trainer, or steps that were lost
            self._streaks.clear()
            self._highest_entropy = 0
        self._last_step = logged.step
        self._highest_entropy = max(self._highest_entropy, value_of("entropy", logged.data) or 0)
        seen = _Seen(logged.data, trainer, self._highest_entropy)
        for rule in self._rules:
            if (holds := rule.holds(seen)) is None:
                continue
            streak = self._streaks[rule.id] = self._streaks[rule.id] + 1 if holds else 0
            is_excused = rule.holds is _has_a_bad_gradient and trainer.scales_loss and streak < _STEPS_FOR_A_LOSS_SCALE
            if streak >= rule.steps and not is_excused and rule.id not in self.raised:
                when = f"for {streak} steps in a row, up to" if streak > 1 else "at"
                self.raised[rule.id] = Alarm(rule.id, f"{rule.finding} {when} step {logged.step}. {rule.advice}")
                yield self.raised[rule.id]

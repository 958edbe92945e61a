import pytest

from rlboot.results.alarms import RULES, Alarms
from rlboot.specs.events import Logging
from rlboot.specs.metrics import Logged
from rlboot.specs.settings import ALARMS, Settings
from rlboot.specs.verdict import UsageError

HEALTHY = {
    "critic/score/mean": 0.5,
    "critic/score/min": 0,
    "critic/score/max": 1,
    "critic/advantages/min": -1.5,
    "critic/advantages/max": 1.5,
    "actor/grad_norm": 0.3,
    "actor/entropy": 0.8,
    "response_length/clip_ratio": 0.1,
    "response_length/max": 1024,
}
FLAT = {"critic/score/min": 1}
TRUNCATED, COLLAPSED = {"response_length/clip_ratio": 0.8}, {"actor/entropy": 0.01}


def raised(changes, *, is_rehearsal=False, **trainer):
    alarms = Alarms(is_rehearsal=is_rehearsal)
    steps = (Logged(step, HEALTHY | change) for step, change in enumerate(changes, 1))
    return [(alarm.id, each.step) for each in steps for alarm in alarms.raised_by(each, Logging(**trainer))]


@pytest.mark.parametrize(
    ("change", "alarm", "steps"),
    [
        ({"actor/grad_norm": None}, "nan-gradients", 1),
        ({"critic/grad_norm": None}, "nan-gradients", 1),
        (FLAT, "no-reward-signal", 10),
        ({"critic/advantages/min": 0, "critic/advantages/max": 0}, "no-reward-signal", 10),
        ({"frac_reward_zero_std": 1}, "no-reward-signal", 10),
        (TRUNCATED, "responses-truncated", 3),
        (COLLAPSED, "entropy-collapse", 5),
    ],
)
def test_each_is_raised_once_when_it_has_lasted_long_enough(change, alarm, steps):
    assert raised([{}, *[change] * 30]) == [(alarm, 1 + steps)]
    assert raised([{}, *[change] * (steps - 1)] * 3) == []


@pytest.mark.parametrize(
    "changes",
    [
        [{"actor/entropy": 0.4 * 0.95**step + 0.03} for step in range(200)],
        [COLLAPSED] * 20,
        [{"response_length/clip_ratio": 1, "response_length/max": 2}] * 20,
        [FLAT | {"actor/distillation/loss": 0.3}] * 20,
        [{"frac_reward_zero_std": 0.99}] * 20,
        [{"critic/vf_explained_var": None}] * 20,
    ],
    ids=["falling entropy", "low from the start", "one-word answers", "distillation", "one group differs", "other NaN"],
)
def test_a_healthy_run_raises_none(changes):
    assert raised(changes) == []


def test_responses_that_are_all_as_long_but_below_the_limit_are_not_truncated():
    assert raised([TRUNCATED] * 5, response_limit=2048) == []
    assert raised([TRUNCATED | {"response_length/max": 8}] * 5, response_limit=8) == [("responses-truncated", 3)]


def test_steps_without_a_rollout_neither_break_a_streak_nor_count_as_a_collapse():
    alarms, flat = Alarms(is_rehearsal=False), {"reward": 1, "frac_reward_zero_std": 1}
    steps = [Logged(step, flat if step % 2 else {"loss": 1, "entropy": 0.1**step}) for step in range(1, 40)]
    assert [alarm.id for each in steps for alarm in alarms.raised_by(each, Logging())] == ["no-reward-signal"]


def test_fp16_may_overflow_while_it_finds_its_scale():
    assert raised([{"actor/grad_norm": None}] * 12, scales_loss=True) == [("nan-gradients", 10)]


def test_a_rehearsal_raises_none_about_length_or_entropy():
    assert raised([{}, *[FLAT | TRUNCATED | COLLAPSED] * 10], is_rehearsal=True) == [("no-reward-signal", 11)]


def test_the_setting_takes_the_names_of_the_rules_and_no_other():
    assert Settings.read({"RLBOOT_END_ON": "all"}).end_on == {rule.id for rule in RULES}
    with pytest.raises(UsageError, match=", ".join(ALARMS)):
        Settings.read({"RLBOOT_END_ON": "nan"})

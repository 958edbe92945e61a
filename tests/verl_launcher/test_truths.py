"""Whether mounted data can earn its reward, by verl's own functions."""

import json
import sys
from pathlib import Path

import pytest

from rltrain.verl import rules

PROMPT = [{"role": "user", "content": "Q"}]
OWN = "reward.custom_reward_function.path"


@pytest.fixture
def said_of(run_with, code_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if Path(folder).exists()])

    def said_of(truths, source="openai/gsm8k", reward=None, key="ground_truth", prompt=PROMPT):
        rows = [{"prompt": prompt, "data_source": source, "reward_model": {key: truth}} for truth in truths]
        (path := code_folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (code_folder / "r.py").write_text(f"def compute_score(solution_str, ground_truth, **_): return {reward}")
        settings = f"data.train_files={path} data.val_files={path} data.train_batch_size=1"
        run = run_with(f"{settings} {OWN}={'r.py' if reward else 'null'}", RLBOOT_CHECK="1")
        return "\n".join(str(found) for name in ("data", "reward") for rule in rules.RULES[name] for found in rule(run))

    return said_of


@pytest.mark.parametrize("source", ["openai/gsm8k", "lighteval/MATH", "math_dapo"])
@pytest.mark.parametrize(("truths", "start"), [(["3", "-1.5"], ""), ([3, 4], "problem: 2 rows of 2")])
def test_a_number_for_a_ground_truth_is_refused(said_of, source, truths, start):
    said = said_of(truths, source)
    assert said.startswith(start)
    assert bool(said) == bool(start)


def test_a_few_rows_that_cannot_earn_are_named(said_of):
    said = said_of(["3", "007", "4", "1,200"])
    assert said.startswith("warning: 2 rows of 4")
    assert 'line 2 ("007")' in said
    assert 'line 4 ("1,200")' in said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"key": "answer"}, "has no ground_truth. It has answer"),
        ({"prompt": [{"from": "human", "value": "Q"}]}, "has no role or content"),
        ({"prompt": "Q"}, "It has text"),
    ],
)
def test_the_values_in_verls_columns_are_checked(said_of, change, words):
    assert words in said_of(["3"], **change).partition("problem: ")[2]


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        ("float(solution_str.lower() == ground_truth)", "in 1 of the 3 rows tried"),
        ("float(solution_str == ground_truth)", ""),
        ("0.01 * solution_str.count('!')", ""),
    ],
)
def test_an_own_reward_gets_each_rows_answer(said_of, reward, words):
    said = said_of(["billing", "Login", "shipping"], "tickets", reward)
    assert words in said
    assert bool(said) == bool(words)

"""The recipe's rewards."""

import re
from typing import Any

from trl.rewards import accuracy_reward

from rltrain.tiny.reward import compute_score

Completions = list[list[dict[str, str]]]


def final_answer(completions: Completions, solution: list[str], **columns: Any) -> list[float | None]:
    """1 for the right answer. GSM8K's prompts ask for it after ####, and any other goes to TRL's own grader."""
    if set(columns.get("data_source") or ()) != {"openai/gsm8k"}:
        return list(accuracy_reward(completions, [right if "$" in right else f"${right}$" for right in solution]))
    answers = [re.findall(r"#### \$?(-?[0-9][0-9.,]*)", turns[0]["content"]) for turns in completions]
    return [
        float(bool(found) and found[-1].replace(",", "").rstrip(".") == right)
        for found, right in zip(answers, solution, strict=True)
    ]


def digits(completions: Completions, **_columns: Any) -> list[float]:
    """The tiny task's."""
    return [compute_score(turns[0]["content"]) for turns in completions]

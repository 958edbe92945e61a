"""The tiny task's reward. A model with random weights scores about 0.04, and can learn to score 1."""

import string

ANSWER_LENGTH = 8


def compute_score(solution_str: str, **_unused: object) -> float:
    """The share of digits in the answer. Stopping early does not help."""
    digits = sum(character in string.digits for character in solution_str)
    return digits / max(len(solution_str), ANSWER_LENGTH)

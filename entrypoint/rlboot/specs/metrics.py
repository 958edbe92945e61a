"""metrics.jsonl and samples.jsonl, beside report.json: all that the trainer logged, and a few of the model's answers.

{"step": 20, "data": {"critic/score/mean": 0.41, "actor/grad_norm": null}}
{"step": 20, "prompt": "What is 6 x 7?", "answer": "42", "score": 1.0}
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlboot.util.records import Record, decode
from rlboot.util.redaction import redacted

FILE, SAMPLES = "metrics.jsonl", "samples.jsonl"
PATTERNS = (FILE, SAMPLES, "rlboot-metrics.jsonl", "metrics-earlier-*.jsonl", "samples-earlier-*.jsonl")
COPY = ".rlboot-metrics.jsonl"  # in the checkpoint folder
FLAT_GROUPS = "frac_reward_zero_std"  # TRL's name for the share of prompts whose responses all got the same reward
_LONGEST_SAMPLE = 4000

Data = Mapping[str, float | None]  # None for NaN and infinity, which JSON cannot hold

# What each trainer calls a metric: verl, its SFT trainer, then TRL.
NAMES = {
    "reward": ("critic/score/mean", "reward"),
    "loss": ("actor/pg_loss", "train/loss", "loss"),
    "kl": ("actor/kl_loss", "actor/reward_kl_penalty", "actor/ppo_kl", "kl"),
    "entropy": ("actor/entropy", "actor/entropy_loss", "entropy"),
    "response length": ("response_length/mean", "completions/mean_length"),
    "truncated": ("response_length/clip_ratio", "completions/clipped_ratio"),
    "gradient norm": ("actor/grad_norm", "train/grad_norm", "grad_norm"),
    "seconds": ("timing_s/step", "step_time"),
}


@dataclass(frozen=True)
class Logged:
    step: int
    data: dict[str, float | None]

    @classmethod
    def of(cls, step: int, values: Mapping[str, Any]) -> "Logged":
        """A trainer gives its logger numbers of any library, and things such as tables, which are left out."""
        data: dict[str, float | None] = {}
        for name, value in values.items():
            with suppress(TypeError, ValueError, RuntimeError):
                data[str(name)] = _finite(value)
        return cls(int(step), data)

    @property
    def is_training(self) -> bool:
        """And not only a validation or a summary."""
        return bool(name_of("reward", self.data) or name_of("loss", self.data))


@dataclass(frozen=True)
class Sample:
    step: int
    prompt: str
    answer: str
    score: float | None

    @classmethod
    def of(cls, step: int, prompt: str, answer: str, score: float) -> "Sample":
        return cls(step, _shortened(prompt), _shortened(answer), _finite(score))


def is_sampled(step: int, total: int) -> bool:
    """Often at first, when mistakes show, and then rarely."""
    return step in (1, 2, 5, 10, 20, total) or step % 50 == 0


def _shortened(text: str) -> str:
    """In the middle, since an answer's end is what is graded."""
    text, half = redacted(text), _LONGEST_SAMPLE // 2
    return text if len(text) <= _LONGEST_SAMPLE else f"{text[:half]} […] {text[-half:]}"


def _finite(number: Any) -> float | None:
    return (number if type(number) is int else float(number)) if math.isfinite(float(number)) else None


def name_of(metric: str, data: Data) -> str | None:
    """The trainer's own name for one of NAMES, if it has logged that."""
    return next((name for name in NAMES[metric] if name in data), None)


def value_of(metric: str, data: Data) -> float | None:
    return data.get(name_of(metric, data) or "")


def read(path: Path, kind: type[Record]) -> Iterator[Record]:
    """Without the line that a killed node left unfinished."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield decode(kind, json.loads(line))

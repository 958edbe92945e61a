"""metrics.jsonl and samples.jsonl, beside report.json: all that the trainer logged, and a few of the model's answers.

{"step": 20, "data": {"critic/score/mean": 0.41, "actor/grad_norm": null}}
{"step": 20, "prompt": "What is 6 x 7?", "answer": "42", "score": 1.0}
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot.util.records import Record, decode

FILE, SAMPLES = "metrics.jsonl", "samples.jsonl"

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


@dataclass(frozen=True)
class Sample:
    step: int
    prompt: str
    answer: str
    score: float | None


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

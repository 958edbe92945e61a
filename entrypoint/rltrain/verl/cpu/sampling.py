"""Generate a batch of responses with transformers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    stop_tokens: frozenset[int]

    @classmethod
    def from_verl(cls, asked: Mapping[str, Any], max_tokens: int, stop_tokens: frozenset[int]) -> "Sampling":
        return cls(
            max_tokens=asked.get("max_tokens") or asked.get("max_new_tokens") or max_tokens,
            temperature=float(asked.get("temperature", 1)),
            top_k=asked.get("top_k", -1),
            top_p=float(asked.get("top_p", 1)),
            repetition_penalty=float(asked.get("repetition_penalty", 1)),
            stop_tokens=stop_tokens,
        )

    def processors(self) -> Any:
        chain = transformers.LogitsProcessorList()
        if self.repetition_penalty != 1:
            chain.append(transformers.RepetitionPenaltyLogitsProcessor(self.repetition_penalty))
        if self.temperature > 0:
            chain.append(transformers.TemperatureLogitsWarper(self.temperature))
        if self.top_k > 0:
            chain.append(transformers.TopKLogitsWarper(self.top_k))
        if self.top_p < 1:
            chain.append(transformers.TopPLogitsWarper(self.top_p))
        return chain


@dataclass
class Response:
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)


@torch.inference_mode()
def sample(model: Any, prompts: Sequence[Sequence[int]], how: Sampling) -> list[Response]:
    width = max(map(len, prompts))
    # Padding repeats a token of the prompt itself, so that it adds nothing to the repetition penalty.
    seen = torch.tensor([[prompt[0]] * (width - len(prompt)) + list(prompt) for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    responses = [Response() for _ in prompts]
    unfinished = set(range(len(prompts)))
    processors, cache, fresh = how.processors(), None, seen
    for _ in range(how.max_tokens):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -fresh.shape[1] :]
        step = model(fresh, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        log_probs = processors(seen, step.logits[:, -1]).log_softmax(-1)
        fresh = torch.multinomial(log_probs.exp(), 1) if how.temperature else log_probs.argmax(-1, keepdim=True)
        for row in sorted(unfinished):
            token = int(fresh[row])
            responses[row].tokens.append(token)
            responses[row].log_probs.append(float(log_probs[row, token]))
            if token in how.stop_tokens:
                unfinished.remove(row)
        if not unfinished:
            break
        cache, seen, mask = (
            step.past_key_values,
            torch.cat([seen, fresh], 1),
            torch.cat([mask, torch.ones_like(fresh)], 1),
        )
    return responses

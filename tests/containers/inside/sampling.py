"""Runs inside the cuda image: the rehearsal's sampler against transformers' own."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from rltrain.verl.cpu.sampling import Sampling, sample

MODEL = AutoModelForCausalLM.from_pretrained("/opt/rlbake/rehearsal/model").eval()
PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [40, 41]]
GREEDY = Sampling(max_tokens=6, temperature=0, top_k=-1, top_p=1, repetition_penalty=1, stop_tokens=frozenset())


@pytest.mark.parametrize("penalty", [1.0, 5.0])
def test_a_padded_batch_gives_what_generate_gives_one_by_one(penalty):
    responses = sample(MODEL, PROMPTS, replace(GREEDY, repetition_penalty=penalty))
    for prompt, response in zip(PROMPTS, responses, strict=True):
        alone = MODEL.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6, repetition_penalty=penalty)
        assert response.tokens == alone[0, len(prompt) :].tolist()


def test_log_probs_are_the_models_own_at_that_temperature():
    response = sample(MODEL, PROMPTS, replace(GREEDY, temperature=0.7))[1]
    logits = MODEL(torch.tensor([PROMPTS[1] + response.tokens])).logits[0, len(PROMPTS[1]) - 1 : -1]
    expected = (logits / 0.7).log_softmax(-1)[range(6), response.tokens]
    assert response.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-6}])
def test_top_k_and_top_p_narrow_the_choice(narrowing):
    narrowed = sample(MODEL, PROMPTS, replace(GREEDY, temperature=1.0, **narrowing))
    assert [response.tokens for response in narrowed] == [
        response.tokens for response in sample(MODEL, PROMPTS, GREEDY)
    ]


def test_a_response_ends_at_its_own_stop_token():
    first, second = sample(MODEL, PROMPTS, GREEDY)
    stopped = sample(MODEL, PROMPTS, replace(GREEDY, stop_tokens=frozenset(first.tokens[:1])))
    assert [response.tokens for response in stopped] == [first.tokens[:1], second.tokens]

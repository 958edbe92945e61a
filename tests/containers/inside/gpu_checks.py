"""Runs inside the cuda image: the gpu tier's own code on the CPU, with right results and with wrong ones."""

import os
from itertools import pairwise

import pytest
import torch

os.environ["TRITON_INTERPRET"] = "1"  # Triton then runs a kernel's source on the CPU

from rlboot.probes import collective, smoke_engine, smoke_kernels, smoke_triton


def test_a_product_is_compared_with_the_cpus():
    assert "bf16 within" in smoke_kernels.matmul("cpu")
    for wrong in (lambda a, b: b @ a, lambda a, b: a @ b * 1.03, lambda a, b: a @ b * float("nan")):
        with pytest.raises(RuntimeError, match="the product is off"):
            smoke_kernels.matmul("cpu", wrong)


def by_the_formula(query, key, value, ends, _key_ends, longest, _longest_key, causal):
    """With the arguments of flash_attn_varlen_func, which has no kernel for CPUs."""
    assert longest == max(end - start for start, end in pairwise(ends))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1).float() for x in (key, value))
    position = torch.arange(len(query))
    sequence = torch.bucketize(position, ends.long(), right=True)
    allowed = (sequence[:, None] == sequence) & ((position[:, None] >= position) | (not causal))
    scores = torch.einsum("qhd,khd->hqk", query.float(), key) / query.shape[-1] ** 0.5
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~allowed, -torch.inf).softmax(-1), value).to(query.dtype)


def test_attention_is_compared_with_sdpa_forward_and_backward():
    assert "forward and backward within" in smoke_kernels.attention("cpu", by_the_formula)
    with pytest.raises(RuntimeError, match="the output is off"):
        smoke_kernels.attention("cpu", lambda *arguments, causal: by_the_formula(*arguments, causal=False))

    def wrong_only_backward(query, key, *rest, causal):
        key.register_hook(lambda gradient: gradient * 0.9)
        return by_the_formula(query, key, *rest, causal=causal)

    with pytest.raises(RuntimeError, match="the key's gradient is off"):
        smoke_kernels.attention("cpu", wrong_only_backward)


def test_the_real_flash_attn_takes_those_arguments():
    with pytest.raises((NotImplementedError, RuntimeError), match=r"_flash_attn_varlen_forward.*CPU"):
        smoke_kernels.attention("cpu")


def test_the_triton_kernel_is_compared_with_torch():
    assert "adds correctly" in smoke_kernels.triton_kernel("cpu")
    with pytest.raises(RuntimeError, match="the kernel's sum is off"):
        smoke_kernels.triton_kernel("cpu", {(4,): smoke_triton.add[(3,)]})


def test_an_actor_that_sees_no_gpu_fails():
    with pytest.raises(RuntimeError, match="can use 0"):
        smoke_kernels.identify("cuda")


def test_an_all_reduce_is_compared_with_the_known_sum():
    def alone(**how):
        return collective.all_reduce("cpu", collective.meeting_point("127.0.0.1"), 0, 1, **how)

    assert "gloo starts" in alone()
    with pytest.raises(RuntimeError, match="wrong sum"):
        alone(reduce=lambda numbers: numbers[-1:].zero_())


class Engine:
    """Stands in for vLLM and SGLang, which do not start without a GPU."""

    def __init__(self, frees=40, forgets=False, tokens=16):
        self.free, self.answer, self.is_closed = 80, [7] * tokens, False
        self._frees, self._forgets = frees, forgets

    def start(self):
        self.free -= 41
        return self

    def generate(self):
        return self.answer

    def sleep(self):
        self.free += self._frees

    def wake(self):
        self.answer = [0] * 16 if self._forgets else self.answer

    def close(self):
        self.is_closed = True

    def cycle(self):
        return smoke_engine.cycle(self.start, lambda: self.free * 10**9)


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"frees": 2}, r"freed only 2\.0 GB"), ({"forgets": True}, "another answer"), ({"tokens": 0}, "generated 0")],
)
def test_an_engine_has_to_free_its_memory_and_wake_as_it_was(monkeypatch, fault, words):
    monkeypatch.setattr(smoke_engine, "_SECONDS_TO_FREE_MEMORY", 0)
    assert "frees 40.0 of 41.0 GB" in Engine().cycle()
    with pytest.raises(RuntimeError, match=words):
        (engine := Engine(**fault)).cycle()
    assert engine.is_closed

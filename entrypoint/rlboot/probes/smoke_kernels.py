"""Small computations on one device, each compared with a plain reference. They raise if the result is wrong."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch


def require_close(what: str, found: Any, expected: Any, tolerance: float) -> float:
    """The error, as a share of the reference's size. NaN is never close."""
    error = float((found.float().cpu() - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise RuntimeError(f"{what} is off by {error:.2%}, and {tolerance:.2%} is allowed")
    return error


def identify(device: str) -> str:
    if device == "cpu":
        return "CPU"
    if (seen := torch.cuda.device_count()) != 1 or not torch.cuda.is_available():
        raise RuntimeError(f"a process that was given one GPU can use {seen if torch.cuda.is_available() else 0}")
    return str(torch.cuda.get_device_name())


def matmul(device: str, multiply: Callable[[Any, Any], Any] = torch.matmul) -> str:
    left, right = _random(2, 256, 256)
    found = multiply(left.to(device), right.to(device))
    return f"bf16 within {require_close('the product', found, left.float() @ right.float(), 0.01):.2%} of the CPU"


def attention(device: str, flash: Callable[..., Any] | None = None) -> str:
    """Two sequences packed into one, with fewer key heads than query heads, as verl calls it."""
    if flash is None:
        from flash_attn import flash_attn_varlen_func

        flash = flash_attn_varlen_func
    ends, heads = [0, 96, 256], (8, 2, 2)
    *inputs, gradient = [noise[:, :count] for noise, count in zip(_random(4, 256, 8, 128), (*heads, 8), strict=True)]

    def forward_and_backward(attend: Callable[..., Any], device: str, dtype: Any) -> list[Any]:
        leaves = [tensor.to(device, dtype, copy=True).contiguous().requires_grad_() for tensor in inputs]
        output = attend(*leaves)
        output.backward(gradient.to(device, dtype))
        return [output.detach(), *(leaf.grad for leaf in leaves)]

    def packed(*qkv: Any) -> Any:
        offsets = torch.tensor(ends, dtype=torch.int32, device=device)
        return flash(*qkv, offsets, offsets, 160, 160, causal=True)

    def one_by_one(*qkv: Any) -> Any:
        sequences = ([x[start:end].transpose(0, 1) for x in qkv] for start, end in pairwise(ends))
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return torch.cat([sdpa(*each, is_causal=True, enable_gqa=True).transpose(0, 1) for each in sequences])

    names = ("the output", "the query's gradient", "the key's gradient", "the value's gradient")
    found = forward_and_backward(packed, device, torch.bfloat16)
    expected = forward_and_backward(one_by_one, "cpu", torch.float32)
    worst = max(require_close(*each, 0.03) for each in zip(names, found, expected, strict=True))
    return f"forward and backward within {worst:.2%} of SDPA"


def triton_kernel(device: str, kernel: Any = None) -> str:
    if kernel is None:
        from rlboot.probes.smoke_triton import add

        kernel = add
    left, right = _random(2, 1000).float()
    total = torch.zeros_like(left, device=device)
    kernel[(4,)](left.to(device), right.to(device), total, len(total), block=256)
    require_close("the kernel's sum", total, left + right, 1e-6)
    return "a kernel compiles, and adds correctly"


def _random(*shape: int) -> Any:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16()

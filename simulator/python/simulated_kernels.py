"""The simulated GPU's arithmetic. Its memory is the host's, so torch's operators can run on the CPU, in place.

Every other kernel leaves its output at zero: attention, and whatever Triton compiled. A model without attention still
depends on its weights, so an engine and a trainer agree only if they have the same ones.
"""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_MOST_ELEMENTS = 6 << 20  # the tiny model has fewer weights. Larger tensors are only counted.
_ALLOCATE = ("empty.memory_format", "empty_strided")
_COMPUTE_NOTHING = ("empty", "resize", "set_", "is_", "record_stream", "_local_scalar", "_pin", "_assert", "_efficient")
_PRODUCTS = ("aten::mm", "aten::addmm")

_libraries: dict[str, Any] = {}  # a registration lasts as long as its library


def _in_float32(product: Any, *factors: Any, **named: Any) -> Any:
    """Most CPUs are many times slower in bfloat16."""
    return product(*(factor.float() for factor in factors), **named).to(factors[0].dtype)


def _rms_norm(out: Any, rows: Any, weight: Any, epsilon: float, *_how: object) -> None:
    out.copy_(torch.rms_norm(rows, rows.shape[-1:], weight, epsilon))


def _fused_add_rms_norm(rows: Any, residual: Any, weight: Any, epsilon: float, *_how: object) -> None:
    _rms_norm(rows, residual.add_(rows), weight, epsilon)


def _silu_and_mul(out: Any, both: Any) -> None:
    gate, up = both.chunk(2, -1)
    out.copy_(torch.nn.functional.silu(gate) * up)


# vLLM's and SGLang's own kernels that a token passes through on its way to the logits.
_ENGINE_KERNELS: dict[str, Callable[..., None]] = {
    "_C::rms_norm": _rms_norm,
    "_C::fused_add_rms_norm": _fused_add_rms_norm,
    "_C::silu_and_mul": _silu_and_mul,
    "sgl_kernel::rmsnorm": _rms_norm,
    "sgl_kernel::fused_add_rmsnorm": _fused_add_rms_norm,
    "sglang::_run_activation_inplace": lambda _name, both, out: _silu_and_mul(out, both),
}


def install() -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN has a CUDA runtime of its own linked in
    for name in _ALLOCATE:
        _replace(f"aten::{name}", _allocate_zeros)
    for name in {"aten::copy_", *_operators_with_a_cpu_kernel()}:
        function = partial(_in_float32, _operator(name)) if name in _PRODUCTS else _operator(name)
        _replace(name, partial(_run_on_the_cpu, _operator(name), function))
    add_engine_kernels()


def add_engine_kernels() -> None:
    """Those that have been loaded since the last call."""
    for name in list(_ENGINE_KERNELS):
        is_loaded = torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA")
        if is_loaded and (function := _ENGINE_KERNELS.pop(name, None)):
            _replace(name, partial(_run_on_the_cpu, _operator(name), function))


def _operators_with_a_cpu_kernel() -> Iterator[str]:
    for name in torch._C._dispatch_get_all_op_names():
        has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
        is_wanted = name.startswith("aten::") and not name.removeprefix("aten::").startswith(_COMPUTE_NOTHING)
        if (
            is_wanted
            and has("CUDA")
            and (has("CPU") or has("CompositeExplicitAutograd"))
            and not _operator(name).is_view
        ):
            yield name


def _operator(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _replace(name: str, kernel: Callable[..., Any]) -> None:
    """The new kernel gets the real one as its first argument."""
    real, namespace = torch.library.get_kernel(name, "CUDA"), name.partition("::")[0]
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")

    def call(keys: Any, *arguments: Any, **named: Any) -> Any:
        return kernel(partial(real.call_boxed, keys), *arguments, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it says that a kernel is replaced
        torch.library._impls.discard(f"{name.replace('::', '/')}/CUDA")  # or one from Python could not be
        _libraries[namespace].impl(_operator(name), call, "CUDA", with_keyset=True)


def _allocate_zeros(real: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if 0 < (tensor := real(*arguments, **named)).numel() <= _MOST_ELEMENTS:
        ctypes.memset(tensor.data_ptr(), 0, tensor.untyped_storage().nbytes())
    return tensor


def _on_the_cpu(value: Any) -> Any:
    """For a tensor, a view of the same memory, which does not keep that memory from being freed."""
    if isinstance(value, torch.Generator):
        return None
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return value
    view = torch.empty(0 if value.numel() else value.shape, dtype=value.dtype, device="cpu")
    memory = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), view.device, memory.nbytes())
    return view.set_(memory, value.storage_offset(), value.shape, value.stride()) if value.numel() else view


def _run_on_the_cpu(operator: Any, function: Any, real: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    tensors = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
    is_large = any(tensor.numel() > _MOST_ELEMENTS for tensor in tensors)
    if is_large or not torch._C._should_allow_numbers_as_tensors(operator.__name__.partition(".")[0]):
        # On its way into Python, a tensor that stood for a number has become that number.
        arguments = tuple(
            torch.tensor(value, device="cpu") if str(formal.type) == "Tensor" and not torch.is_tensor(value) else value
            for value, formal in zip(arguments, operator._schema.arguments, strict=False)
        )
    if is_large:
        return real(*arguments, **named)
    views = {id(tensor): _on_the_cpu(tensor) for tensor in tensors}
    given = {id(views[id(tensor)]): tensor for tensor in tensors}
    arguments, named = tree_map(lambda x: views[id(x)] if id(x) in views else _on_the_cpu(x), (arguments, named))

    def to_the_gpu(result: Any) -> Any:
        if (tensor := given.get(id(result))) is None:
            tensor = torch.empty_like(result, device="cuda")
        elif tensor.shape != result.shape:
            tensor.resize_(result.shape)
        if tensor.data_ptr() != result.data_ptr():
            _on_the_cpu(tensor).copy_(result)
        return tensor

    with torch.autocast("cpu", enabled=False), torch.no_grad():
        return tree_map_only(torch.Tensor, to_the_gpu, function(*arguments, **named))

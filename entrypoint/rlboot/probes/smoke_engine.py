"""Take a rollout engine through what verl does at every step: generate, sleep, wake, generate."""

import time
from collections.abc import Callable
from typing import Protocol

import torch

_PROMPT = "8 digits for ticket 1"
_TOKENS = 16
_SHARE_OF_MEMORY = 0.5
_SECONDS_TO_FREE_MEMORY = 10


class Engine(Protocol):
    def generate(self) -> list[int]: ...
    def sleep(self) -> None: ...
    def wake(self) -> None: ...
    def close(self) -> None: ...


class Vllm:
    def __init__(self, model: str) -> None:
        import vllm

        self._greedy = vllm.SamplingParams(temperature=0, max_tokens=_TOKENS, ignore_eos=True)
        self._llm = vllm.LLM(
            model,
            dtype="bfloat16",
            max_model_len=256,
            gpu_memory_utilization=_SHARE_OF_MEMORY,
            enable_sleep_mode=True,
            logprobs_mode="processed_logprobs",  # as verl and TRL have it. Without it, FlashInfer compiles a sampler.
            enable_prefix_caching=False,  # so that both answers are computed alike
        )

    def generate(self) -> list[int]:
        return list(self._llm.generate([_PROMPT], self._greedy, use_tqdm=False)[0].outputs[0].token_ids)

    def sleep(self) -> None:
        self._llm.sleep(level=2)  # which drops the weights

    def wake(self) -> None:
        self._llm.wake_up(["weights"])
        self._llm.collective_rpc("reload_weights")
        self._llm.wake_up(["kv_cache"])

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()


class Sglang:
    def __init__(self, model: str) -> None:
        from sglang.srt.entrypoints import engine

        self._engine = engine.Engine(
            model_path=model,
            dtype="bfloat16",
            context_length=256,
            mem_fraction_static=_SHARE_OF_MEMORY,
            enable_memory_saver=True,
            enable_weights_cpu_backup=True,
            disable_radix_cache=True,  # so that both answers are computed alike
            attention_backend="triton" if torch.version.hip else "flashinfer",  # as the recipes have it
        )

    def generate(self) -> list[int]:
        greedy = {"temperature": 0, "max_new_tokens": _TOKENS, "ignore_eos": True}
        return list(self._engine.generate(_PROMPT, greedy)["output_ids"][-_TOKENS:])

    def sleep(self) -> None:
        time.sleep(1)  # its scheduler answers one turn before it is idle, and asserts that it is
        self._engine.release_memory_occupation()

    def wake(self) -> None:
        self._engine.resume_memory_occupation()

    def close(self) -> None:
        self._engine.shutdown()


ENGINES: dict[str, Callable[[str], Engine]] = {"vllm": Vllm, "sglang": Sglang}


def on_this_gpu(name: str, model: str) -> str:
    return cycle(lambda: ENGINES[name](model), lambda: torch.cuda.mem_get_info()[0])


def cycle(start: Callable[[], Engine], free_memory: Callable[[], int]) -> str:
    """Memory is read from the driver, since on some ROCm versions an engine reports a release that did not happen."""
    free_before, engine = free_memory(), start()
    try:
        if len(answer := engine.generate()) != _TOKENS:
            raise RuntimeError(f"the engine generated {len(answer)} tokens, not {_TOKENS}")
        free_awake = free_memory()
        taken, deadline = free_before - free_awake, time.monotonic() + _SECONDS_TO_FREE_MEMORY
        engine.sleep()
        while (freed := free_memory() - free_awake) <= max(0, taken / 2):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the engine took {taken / 1e9:.1f} GB, and sleep freed only {freed / 1e9:.1f} GB")
            time.sleep(0.1)
        engine.wake()
        if engine.generate() != answer:
            raise RuntimeError("after waking, the engine gives another answer, so its weights did not come back")
    finally:
        engine.close()
    return f"generates, frees {freed / 1e9:.1f} of {taken / 1e9:.1f} GB asleep, wakes, and generates again"

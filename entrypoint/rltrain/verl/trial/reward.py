"""Load a reward function and call it, in the way that verl's reward managers do."""

import dis
import importlib
import importlib.util
import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rltrain.verl.datasets import Table, rows_of
from rltrain.verl.trial import failure
from rltrain.verl.trial.failure import Failure

LOAD, BIND, CALL, RESULT = "load", "bind", "call", "result"
KEYWORDS = ("data_source", "solution_str", "ground_truth", "extra_info")
RIGHT = "<think>Let me see.</think>\n<answer>{0}</answer>\nThe answer is \\boxed{{{0}}}.\n#### {0}"
WRONG = "I do not know."
_OTHER_FORMS = ("{0}", "Answer: {0}", "<think>Let me see.</think>\n<answer>{0}</answer>", "```python\n{0}\n```")
_SECONDS_FOR_ROWS = 3


@dataclass(frozen=True)
class Reward:
    path: str
    name: str
    keywords: Sequence[str] | None  # those that verl passes, if that is known
    calls: Sequence[Mapping[str, Any]] = ()
    is_in_a_thread: bool = True  # where signal.alarm, for one, does not work


@dataclass(frozen=True)
class Step:
    kind: str
    failure: Failure | None = None


def attempt(reward: Reward) -> Iterator[Step | Failure]:
    """Loading, binding, and then one step for each call."""
    try:
        function = getattr(_load(reward.path), reward.name)
    except (Exception, SystemExit) as error:
        yield Step(LOAD, failure.of(error))
        return
    yield Step(LOAD)
    if reward.keywords is not None:
        yield Step(BIND, mismatch := _mismatch(function, reward.keywords))
        for arguments in () if mismatch else reward.calls:
            try:
                yield Step(RESULT, _unusable(_call(partial(function, **arguments), reward)))
            except (Exception, SystemExit) as error:
                yield Step(CALL, failure.of(error))


@dataclass(frozen=True)
class Earnings:
    tried: int = 0
    unearned: tuple[int, ...] = ()  # row numbers


def earnings(
    reward: Reward, table: Table, added: Mapping[str, Any], own: Mapping[str, Any]
) -> Iterator[Earnings | Failure]:
    """Which rows score no more for their own answer than for a wrong one. It goes on for as long as it has time."""
    function, found = getattr(_load(reward.path), reward.name), Earnings()
    deadline = time.monotonic() + _SECONDS_FOR_ROWS

    def score(row: Mapping[str, Any], response: str) -> float:
        truth, extra = row["reward_model"]["ground_truth"], {**(row.get("extra_info") or {}), **added}
        values = dict(zip(KEYWORDS, (row["data_source"], response.format(truth), truth, extra), strict=True))
        with suppress(Exception):
            result: Any = _call(partial(function, **values, **own), reward)
            return float(result["score"] if isinstance(result, dict) else result)
        return -math.inf

    if not _reads_the_truth(function):
        return
    for number, row in enumerate(rows_of(table, "data_source", "reward_model", "extra_info"), 1):
        if isinstance(truth := row["reward_model"]["ground_truth"], str | int | float) and truth != "":
            scores = (score(row, response) for response in (RIGHT, *_OTHER_FORMS))
            wrong = score(row, WRONG)
            is_unearned = not any(each > wrong or each >= 1 for each in scores)
            found = Earnings(found.tried + 1, found.unearned + (number,) * is_unearned)
        if time.monotonic() > deadline:
            break
    yield found


def _reads_the_truth(function: Callable[..., object]) -> bool:
    """A judge, or a reward for length or form, has no use for it."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return not code or any("ground_truth" in str(each.argval) for each in dis.get_instructions(code))


def _load(path: str) -> object:
    if path.startswith("pkg://"):
        return importlib.import_module(path.removeprefix("pkg://").replace("/", "."))
    spec = importlib.util.spec_from_file_location("reward", path.removeprefix("file://"))
    if not (spec and spec.loader):
        raise ImportError("its name does not end in .py")
    module = importlib.util.module_from_spec(spec)  # like verl, this leaves it out of sys.modules
    spec.loader.exec_module(module)
    return module


def _mismatch(function: Callable[..., object], keywords: Sequence[str]) -> Failure | None:
    try:
        # A decorator may take other arguments than the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(**dict.fromkeys(keywords))
    except TypeError as error:
        code = getattr(function, "__code__", None)
        return Failure(f"TypeError: {error}", failure.place(code.co_filename, code.co_firstlineno) if code else "")
    except ValueError:  # compiled code may have no signature
        pass
    return None


def _call(bound: "partial[Any]", reward: Reward) -> object:
    if inspect.iscoroutinefunction(bound):
        import asyncio

        return asyncio.get_event_loop_policy().get_event_loop().run_until_complete(bound())
    return ThreadPoolExecutor().submit(bound).result() if reward.is_in_a_thread else bound()


def _unusable(result: Any) -> Failure | None:
    if isinstance(result, dict) and "score" not in result:
        return Failure(f'a dict with no "score", only {list(result)}', is_in_the_code=True)
    score = result["score"] if isinstance(result, dict) else result
    try:
        return None if math.isfinite(score) else Failure(f"a score of {float(score)}")
    except (TypeError, ValueError, RuntimeError):  # the last two are a tensor's, if it has several values
        kind = "None" if score is None else f"a value of type {type(score).__name__}"
        return Failure(kind if score is result else f'{kind} as its "score"', is_in_the_code=True)

"""Validate a request against botocore's model of the API. botocore itself checks only types and minimums."""

import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from rlbake.errors import BadInputError
from rlboot.util.wording import count

_KINDS = {"structure": "dict", "map": "dict", "list": "list", "string": "str", "boolean": "bool"}
_KINDS |= {"integer": "int", "long": "int"}
# The API's model leaves these out.
_MOST_DAYS = 28
_HAS_ARM_CPUS = re.compile(r"ml\.(p\w+-gb\d+|[cmrt]\dg[dn]?)\.")


def enforce(request: Mapping[str, Any]) -> None:
    if problems := list(_problems(request, _input_shape(), "")) or list(_unstated_problems(request)):
        cause = f"The request breaks {count(len(problems), 'rule')} of SageMaker's API. Nothing was sent."
        raise BadInputError(
            cause, "Correct the flags, or the patch, that set those fields.", details="\n".join(problems)
        )


def _unstated_problems(request: Mapping[str, Any]) -> Iterator[str]:
    if request.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", 0) > _MOST_DAYS * 86400:
        yield f"StoppingCondition.MaxRuntimeInSeconds is over {_MOST_DAYS} days, the longest that a job can run"
    if _HAS_ARM_CPUS.match(instance := request.get("ResourceConfig", {}).get("InstanceType", "")):
        yield f"ResourceConfig.InstanceType is {instance}, whose CPUs are Arm, and the images are for x86-64"


@cache
def _input_shape() -> Any:
    import botocore.session

    return botocore.session.Session().get_service_model("sagemaker").operation_model("CreateTrainingJob").input_shape


def _problems(value: Any, shape: Any, where: str) -> Iterator[str]:
    """A value is never quoted unless it is an enum, since it may be a secret."""
    rules = shape.metadata
    if (kind := type(value).__name__) != _KINDS.get(shape.type_name, kind):
        yield f"{where} has to be of the type {shape.type_name}"
        return
    if not isinstance(value, bool):
        size, unit = (value, "") if isinstance(value, int | float) else (len(value), " long")
        if not rules.get("min", size) <= size <= rules.get("max", size):
            yield f"{where} is {size}{unit}, and has to be from {rules.get('min', 0)} to {rules.get('max', 'any')}"
            return
    if shape.type_name == "structure":
        yield from (f"{where}.{name} is missing".lstrip(".") for name in shape.required_members if name not in value)
        for name, item in value.items():
            if name in shape.members:
                yield from _problems(item, shape.members[name], f"{where}.{name}".lstrip("."))
            else:
                nearest = " or ".join(difflib.get_close_matches(name, list(shape.members), 1, cutoff=0))
                yield f"{where}.{name[:60]} is not a field. Did you mean {nearest}?".lstrip(".")
    elif shape.type_name == "list":
        for index, item in enumerate(value):
            yield from _problems(item, shape.member, f"{where}[{index}]")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from _problems(key, shape.key, f"The key of {where}.{key[:40]}")
            yield from _problems(item, shape.value, f"{where}.{key[:40]}")
    elif "enum" in rules and value not in rules["enum"]:
        nearest = " or ".join(difflib.get_close_matches(value, rules["enum"], 2, cutoff=0))
        yield f"{where} is {value[:40]!r}. Did you mean {nearest}? If it is new, upgrade boto3."
    elif "pattern" in rules:
        with suppress(re.error):  # a few patterns use Java's regex syntax
            if not re.fullmatch(rules["pattern"], value):
                yield f"{where} does not match {rules['pattern']}"

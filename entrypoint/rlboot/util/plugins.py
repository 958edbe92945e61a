"""So that a new platform, trainer or command is one new file."""

import importlib
import pkgutil
from typing import Any


def offered_as(name: str, package: str) -> dict[str, Any]:
    """The object of that name in each of a package's modules that has one, by the module's own name."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    modules = {each.name: importlib.import_module(f"{package}.{each.name}") for each in found}
    return {key: getattr(module, name) for key, module in modules.items() if hasattr(module, name)}

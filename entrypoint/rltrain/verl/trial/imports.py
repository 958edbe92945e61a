"""Import modules, one after another."""

import importlib
import sys
from collections.abc import Iterator, Sequence

from rltrain.verl.trial import failure
from rltrain.verl.trial.failure import Failure


def attempt(folder: str, modules: Sequence[str]) -> Iterator[Failure | None]:
    """One result for each module. It stops at a failure, unless that shows only what `check` lacks."""
    if folder not in sys.path:
        sys.path.insert(0, folder)
    for module in modules:
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            yield (failed := failure.of(error))
            if not failed.need:
                return
        else:
            yield None

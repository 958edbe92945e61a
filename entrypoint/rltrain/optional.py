"""For what rlboot adds inside a trainer, where an exception would end the training."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlboot.util.console import say_now
from rlboot.util.wording import gist


@contextmanager
def warn_on_error(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say_now(f"warning: could not {action}: {gist(error)}")

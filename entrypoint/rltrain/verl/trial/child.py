"""python -m rltrain.verl.trial.child FOLDER: run the trial in that folder, and leave each result beside it."""

import itertools
import os
import pickle
import socket
import sys
from pathlib import Path
from typing import Any

from rltrain.verl.trial import failure

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")


def main(folder: Path) -> None:
    numbers = itertools.count()

    def report(result: object) -> None:
        (draft := folder / f"{next(numbers):04}").write_bytes(pickle.dumps(result))
        draft.rename(draft.with_suffix(".result"))

    def stop_at_the_network(event: str, arguments: tuple[Any, ...]) -> None:
        """Code that cannot connect may retry for minutes, or hide the error. Code that can may cost money."""
        is_lookup = event in _LOOKUPS and arguments[0] not in (None, socket.gethostname())
        if is_lookup or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
            report(failure.at_the_network())
            os._exit(0)

    trial = pickle.loads((folder / "trial").read_bytes())
    failure.watch_variables()
    sys.addaudithook(stop_at_the_network)
    for result in trial():
        report(result)
    os._exit(0)  # without waiting for the user's threads


if __name__ == "__main__":
    main(Path(sys.argv[1]))

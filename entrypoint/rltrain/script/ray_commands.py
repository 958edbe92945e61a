"""A script's `ray` commands. The cluster that they would make or end is rlboot's, and stays as it is."""

import argparse
import os
import signal
import time
from collections.abc import Sequence

from rlboot.specs import script
from rlboot.specs.findings import warning
from rltrain.script import address, dashboard, notes, submit

# The job can tell that these are missing. Sizes, addresses and folders are rlboot's to choose.
_NOT_HONOURED = ("--resources", "--labels", "--labels-file", "--num-gpus", "--system-config")
_POLL_SECONDS = 0.2


def main(arguments: Sequence[str]) -> int:
    words = list(arguments)
    while words and words[0].startswith("--logging-"):  # the only options that come before a command
        del words[: 1 if "=" in words[0] else 2]
    match ["--help"] if "--help" in words[:3] else words:
        case ["job", "submit", *options]:
            return submit.main(options)
        case ["start", *options]:
            _start(options)
        case ["stop", *_]:
            _say_that_the_cluster_stays()
            (notes.folder() / "ray-stopped").touch()
        case ["status" | "health-check", *_] | ["list", "nodes", *_] if notes.is_check():
            print(_simulated_status())
        case ["job", *_] if notes.is_check():
            print(f"Job '{words[-1]}' succeeded. Status: SUCCEEDED")  # under `check`, a submit waits for its job
        case ["status", *options] if address.is_the_heads(_option(options, "--address") or ""):
            _run_rays_own([*arguments, f"--address={os.environ[script.OWN_RAY]}"])
        case _:
            _run_rays_own(arguments)
    return 0


def _start(options: Sequence[str]) -> None:
    _say_that_the_cluster_stays()
    ignored = [name for name in _NOT_HONOURED if _option(options, name)]
    if _option(options, "--num-gpus") == os.environ.get("RLBOOT_GPUS_PER_NODE"):
        ignored = [name for name in ignored if name != "--num-gpus"]
    if ignored:
        fix = "Ray has every GPU of every node, and no custom resources: a task that asks for one waits for ever."
        notes.once(warning(f"`ray start` cannot apply {', '.join(ignored)} to a cluster that is running.", fix))
    if notes.is_check():
        return
    (stopped := notes.folder() / "ray-stopped").unlink(missing_ok=True)
    if "--head" in options:
        _stand_in_for_a_head(options)
    # A shell ignores SIGINT for `command &`. The script may count on that process, to `kill` it or `wait` for it.
    while "--block" in options and signal.getsignal(signal.SIGINT) == signal.SIG_IGN and not stopped.exists():
        time.sleep(_POLL_SECONDS)


def _stand_in_for_a_head(options: Sequence[str]) -> None:
    own = os.environ[script.OWN_RAY]
    if (port := _option(options, "--port")) not in (None, "0", own.rpartition(":")[2]):
        fix = "RAY_ADDRESS is corrected for you. Call `ray.init()` with no address."
        notes.once(warning(f"Ray is at {own}, and not on port {port}.", fix))
    if (_option(options, "--include-dashboard") or "").lower() not in ("false", "f", "no", "n", "off", "0"):
        try:  # the script may poll its port
            dashboard.url(int(_option(options, "--dashboard-port") or 0) or dashboard.PORT)
        except (ConnectionError, ValueError) as error:
            notes.once(warning(str(error)))


def _say_that_the_cluster_stays() -> None:
    notes.once("Ray is already running on every node, so the script's `ray start` and `ray stop` leave it as it is.")


def _option(options: Sequence[str], name: str) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(name, dest="value", nargs="?")
    value: str | None = parser.parse_known_args(options)[0].value
    return value


def _simulated_status() -> str:
    """Scripts poll it until it shows all their nodes or GPUs."""
    nodes, gpus = int(os.environ["RLBOOT_GPU_NODES"]), int(os.environ["RLBOOT_GPUS_PER_NODE"])
    active = "".join(f" 1 node_{rank:056x} ALIVE\n" for rank in range(nodes))
    return f"Node status\nActive:\n{active}Pending:\n (no pending nodes)\n\nTotal Usage:\n 0.0/{nodes * gpus}.0 GPU"


def _run_rays_own(arguments: Sequence[str]) -> None:
    from ray.scripts.scripts import cli

    cli.main(list(arguments), prog_name="ray")
